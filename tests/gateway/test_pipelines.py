import asyncio

import pytest

from modelyard import InvalidRequest, NotFound
from modelyard.config.schema import parse_config
from modelyard.core.calls import Completions, Reply
from modelyard.core.generation import Piece
from modelyard.gateway.gateway import Gateway
from modelyard.gateway.pipelines import run_pipeline


class Shouter:
    """Completes a prompt with its upper case. `meet` waits for another `meet`; `bad` fails."""

    def __init__(self):
        self.meeting = asyncio.Barrier(2)

    async def answer(self, calls):
        prompt = calls[0].requests[0].prompt
        if prompt == "meet":
            await self.meeting.wait()
        answer = Completions([Piece(prompt.upper(), finish_reason="stop")], 1)
        return [Reply(InvalidRequest("too bad") if prompt == "bad" else answer, 1)]


def gateway_with(**prompts):
    def step(prompt, when=None):
        return {"model": "m", "call": "generate", "args": {"prompt": prompt}, "when": when}

    steps = {n: step(*p) if isinstance(p, tuple) else step(p) for n, p in prompts.items()}
    outputs = {name: f"${{{name}.text}}" for name in steps}
    pipeline = {"inputs": ["x", "n"], "defaults": {"n": 1}, "steps": steps, "outputs": outputs}
    models = {"m": {"type": "gpt2", "source": "a"}}
    args = {"models": models, "pipelines": {"p": pipeline}, "limits": {"deadline_seconds": 5}}
    return Gateway(parse_config(args), {"m": Shouter()}, None)


async def test_independent_steps_run_at_the_same_time_and_later_ones_wait():
    gateway = gateway_with(last="${a.text} ${b.text}!", a="${inputs.x}", b="meet")
    outputs, _ = await run_pipeline(gateway, "p", {"x": "meet"})
    assert outputs == {"last": "MEET MEET!", "a": "MEET", "b": "MEET"}


@pytest.mark.parametrize(("n", "expected"), [(1, "HI"), (2, None)])
async def test_a_skipped_step_gives_null_and_skips_those_that_need_it(n, expected):
    gateway = gateway_with(a=("${inputs.x}", {"value": "${inputs.n}", "below": 2}), b="${a.text}")
    outputs, seconds = await run_pipeline(gateway, "p", {"x": "hi", "n": n})
    assert outputs == {"a": expected, "b": expected}
    assert list(seconds) == (["a", "b"] if expected else [])


async def test_an_error_names_its_step_and_cancels_the_others():
    gateway = gateway_with(waiting="meet", faulty="${inputs.x}")
    with pytest.raises(InvalidRequest, match=r"^Step 'faulty': too bad"):
        await run_pipeline(gateway, "p", {"x": "bad"})
    assert gateway.route("m").open_requests == 0


@pytest.mark.parametrize(
    ("name", "inputs", "error", "message"),
    [
        ("q", {}, NotFound, "The pipelines are: p"),
        ("p", {}, InvalidRequest, "x: is required"),
        ("p", {"x": "", "y": ""}, InvalidRequest, "'y': is unknown"),
        ("p", {"x": 5}, InvalidRequest, "Step 'a': prompt: should be"),
    ],
)
async def test_wrong_inputs_are_named(name, inputs, error, message):
    with pytest.raises(error, match=message):
        await run_pipeline(gateway_with(a="${inputs.x}"), name, inputs)
