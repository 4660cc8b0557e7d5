"""A program, a config or a script that worked with the first release still works."""

import importlib.util
import itertools
import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from modelyard.cli.main import app
from tests.released import program, surface
from tests.released.comparing import assert_keeps
from tests.released.without_ray import serving

STORED = Path(__file__).with_name("stored")


def released(name):
    return json.loads((STORED / f"{name}.json").read_text())


def test_the_released_exports_give_the_released_answers_by_route_and_by_client(stored):
    with serving(stored / "serve_config.yaml") as url:
        assert_keeps(program.call_routes(url) | program.call_client(url), released("answers"))


def test_the_released_config_is_valid(stored):
    result = CliRunner().invoke(app, ["check"])
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("kind", ["flags", "keys"])
def test_no_released_command_flag_or_key_is_gone(kind):
    now = getattr(surface, kind)()
    gone = {owner: set(names) - set(now[owner]) for owner, names in released(kind).items()}
    assert not any(gone.values()), gone


def test_no_released_module_is_gone():
    for module in released("names").keys() - {surface.NOT_IMPORTABLE}:
        importlib.import_module(f"modelyard.{module}".rstrip("."))
    worker = f"modelyard.{surface.NOT_IMPORTABLE}"
    assert importlib.util.find_spec(worker)
    assert importlib.util.find_spec("modelyard.runtimes.mxnet.worker").origin == worker


def test_a_moved_module_is_the_same_module_under_its_released_name():
    from modelyard.runtimes.jax_common import device as released_device

    from modelyard.backends.xla import device

    assert released_device is device
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("modelyard.runtimes.jax_common.nothing")


def test_released_functions_and_classes_take_the_calls_that_they_took():
    broken = []
    for module, names in released("names").items():
        for name, listed in names.items():
            try:
                now = surface.parameters(module, name)
            except (ImportError, AttributeError):
                broken.append(f"{module}: {name} is gone")
                continue
            # An enumeration's parameters are Python's own, and changed in 3.12.
            if now != ["*values"] and not takes_the_same_calls(listed.split(), now):
                broken.append(f"{module}: {name}({listed}) is now ({' '.join(now)})")
    assert not broken, "\n".join(broken)


def takes_the_same_calls(was, now):
    old, new = ([word.rstrip("=") for word in words] for words in (was, now))
    by_position = list(itertools.takewhile(lambda word: word[0] != "*", old))
    required = {word for word in now if word[0] != "*" and word[-1] != "="}
    keeps_names = set(old) - {"*"} <= set(new)
    return keeps_names and new[: len(by_position)] == by_position and required <= set(was)
