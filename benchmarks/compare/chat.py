"""SmolLM2 in conversation beside llama.cpp's server, and what a schema costs."""

import asyncio
import itertools
import time

import orjson
import uvloop

from benchmarks import servers, texts
from benchmarks.compare import gpt2
from benchmarks.compare.results import OURS, REPEATS, Result
from benchmarks.load import raise_on_failure
from modelyard.client.connection import Post
from modelyard.load import Run, Sender
from tests.fixtures.chat import as_format
from tests.fixtures.cluster import config_with
from tests.fixtures.llama import SMOLLM2

CONVERSATIONS, TURNS, TURN_TOKENS, SYSTEM_WORDS = 16, 4, 32, 120
QUALITY = "as in SmolLM2's rows", True
_STEP = {
    "type": "object",
    "properties": {"action": {"type": "string"}, "minutes": {"type": "integer"}},
    "required": ["action", "minutes"],
    "additionalProperties": False,
}
# Too long to finish, so that every answer has as many tokens as a free one.
SCHEMA = {"type": "array", "items": _STEP, "minItems": 20}


def tokens_per_second(url, request, system, questions):
    """A conversation for each list of questions, all at once. Answers stay in its history."""
    run = Run()

    async def converse(sender, own_questions):
        messages = [{"role": "system", "content": system}]
        for question in own_questions:
            messages.append({"role": "user", "content": question})
            body = orjson.dumps({**request, **gpt2.MODES["sampled"], "messages": messages})
            await sender.send(Post("/v1/chat/completions", body), run, time.perf_counter())
            raise_on_failure(run)
            said = orjson.loads(run.answers[-1])["choices"][0]["message"]["content"]
            messages.append({"role": "assistant", "content": said})

    async def all_at_once():
        async with Sender(url, keep_answers=True) as sender:
            started = time.perf_counter()
            await asyncio.gather(*(converse(sender, own) for own in questions))
            return time.perf_counter() - started

    seconds = uvloop.run(all_at_once())
    usages = [orjson.loads(answer)["usage"] for answer in run.answers]
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    read, written = (sum(one[f"{n}_tokens"] for one in usages) for n in ("prompt", "completion"))
    print(f"  {url} read {read:,} tokens, {cached / read:.0%} from its cache; wrote {written:,}")
    return written / seconds


def in_turns(work, engines, rounds):
    """An engine is a URL and a request. A round is a system prompt and questions."""
    rates = {name: [] for name in engines}
    for one_round, (name, (url, request)) in itertools.product(rounds, engines.items()):
        system, questions = one_round
        # No run finds its system prompt in the cache.
        system = f"Desk {sum(map(len, rates.values()))}, {work}. {system}"
        rates[name].append(tokens_per_second(url, request, system, questions))
    return [Result(work, name, found, *QUALITY) for name, found in rates.items()]


def measure(sentences):
    unasked = iter(sentences[::7] * 4)

    def rounds(count, conversations, turns, system):
        return [
            (system, [list(itertools.islice(unasked, turns)) for _ in range(conversations)])
            for _ in range(count)
        ]

    background = " ".join(" ".join(texts.paragraphs()).split()[:SYSTEM_WORDS])
    system = f"You help a bank's customers. {background}"
    model = {"type": "llama", "source": f"hf://{SMOLLM2}", "max_replicas": 1}
    with (
        gpt2.gguf_files(SMOLLM2, "llama_to_gguf.py") as (_, rounded),
        gpt2.llama_server(SMOLLM2, rounded, 640, "--chat-template", "chatml") as (peer, settings),
        servers.modelyard(config_with(models={"chat": model})) as cluster,
    ):
        ours = {"model": "chat", "max_tokens": TURN_TOKENS}
        theirs = settings | {"max_tokens": TURN_TOKENS, "cache_prompt": True}
        engines = {f"{OURS} auto": (cluster.url, ours), "llama.cpp Q8_0": (peer, theirs)}
        in_turns("Warming up", engines, rounds(1, 2, 1, "Be brief."))
        work = f"SmolLM2 chat, {CONVERSATIONS} conversations of {TURNS} turns: tokens/s"
        yield from in_turns(work, engines, rounds(REPEATS, CONVERSATIONS, TURNS, system))

        ours |= {"max_tokens": gpt2.NEW_TOKENS}
        engines = {
            f"{OURS}, under a schema": (cluster.url, ours | {"response_format": as_format(SCHEMA)}),
            f"{OURS}, without": (cluster.url, ours | {"ignore_eos": True}),
        }
        for streams in (CONVERSATIONS, 1):
            work = f"SmolLM2 under a schema, {streams} at once: tokens/s"
            yield from in_turns(work, engines, rounds(7, streams, 1, "List the steps, as JSON."))
