import pytest

from modelyard import ConfigError
from modelyard.config.references import fill
from modelyard.config.schema import parse_config

MODELS = {"encoder": {"type": "bert", "source": "a"}, "writer": {"type": "gpt2", "source": "b"}}


def write(prompt="${inputs.text}", **keys):
    return {"model": "writer", "call": "generate", "args": {"prompt": prompt}, **keys}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"a": write("${b.text}"), "b": write("${a.text}")}, "a: is in a cycle: a -> b -> a"),
        ({"a": write(when={"value": "${a.text}", "one_of": [""]})}, "a: is in a cycle"),
        ({"a": write(model="writter")}, "a.model: unknown model 'writter'; did you mean 'writer'?"),
        ({"a": write(model="encoder")}, "a.model: a model of this type cannot generate"),
        ({"a": write("${input.text}")}, "a.args.prompt: ${input.text}: no such step; did you"),
        ({"a": write("${inputs.txt}")}, "a.args.prompt: ${inputs.txt}: no such field; did you"),
        ({"a": write(), "b": write("${a.__class__}")}, "b.args.prompt: ${a.__class__}: no such"),
        ({"a": write("Say ${inputs.text now")}, "a.args.prompt: has a ${ with no }"),
        ({"a": write(args={})}, "a.args.prompt: is required"),
        ({"a": write(args={"prompt": "", "max_token": 1})}, "a.args.max_token: unknown key"),
        ({"a": write(args={"prompt": "", "top_p": 7})}, "a.args.top_p: should be less"),
        ({"a": write(when={"value": "${inputs.text}"})}, "a.when: needs below"),
    ],
)
def test_a_faulty_graph_is_refused_by_its_steps_name(steps, message):
    pipeline = {"inputs": ["text"], "steps": steps, "outputs": {"text": "${a.text}"}}
    with pytest.raises(ConfigError) as raised:
        parse_config({"models": MODELS, "pipelines": {"p": pipeline}})
    assert str(raised.value).startswith(f"args.pipelines.p.steps.{message}")


def test_a_mistake_in_a_model_or_a_step_hides_none_in_the_graph():
    models = {**MODELS, "third": {"type": "gtp2", "source": "c"}}
    steps = {
        "a": write(model="writter"),
        "b": write(model="third", args={"prompt": "$${ is no reference", "max_token": 1}),
    }
    pipeline = {"inputs": ["text"], "steps": steps, "outputs": {"text": "${a.txt}"}}
    with pytest.raises(ConfigError) as raised:
        parse_config({"models": models, "pipelines": {"p": pipeline}})
    assert [line.partition(":")[0] for line in str(raised.value).splitlines()] == [
        "args.models.third.type",
        "args.pipelines.p.steps.a.model",
        "args.pipelines.p.steps.b.args.max_token",
        "args.pipelines.p.outputs.text",
    ]


def test_a_whole_reference_keeps_its_type_and_users_text_stays_text():
    known = {"inputs": {"text": "${secret.key} \\1 {0}", "list": [3, 4]}, "secret": {"key": "k"}}
    filled = fill(["${inputs.list}", "${inputs.list.1}", "<${inputs.text}> $${a}"], known)
    assert filled == [[3, 4], 4, "<${secret.key} \\1 {0}> ${a}"]
