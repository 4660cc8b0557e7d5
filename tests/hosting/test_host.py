import shutil
from collections import Counter
from contextlib import ExitStack

import pytest

from modelyard import InvalidRequest, LoadError, ModelUnavailable, NotFound
from modelyard.config.schema import Limits, ModelConfig
from modelyard.hosting import host as host_module
from modelyard.hosting.host import ModelHost
from modelyard.hosting.traits import Traits
from modelyard.runtimes.registry import RuntimeEntry
from tests.fixtures.fake_runtime import FakeRuntime


@pytest.fixture(autouse=True)
def loads(monkeypatch):
    """A model is a folder with a file `weights`, whose text is the runtime's `function`."""
    loaded = []

    def load(entry, path, options):
        loaded.append(path.name)
        if (weights := (path / "weights").read_text()) == "broken":
            raise LoadError("weights is damaged", "Copy it again.")
        if weights == "headed":
            options.warn("Its head is unused.")
        return FakeRuntime(weights)

    monkeypatch.setattr(RuntimeEntry, "load", load)
    return loaded


def put(folder, weights):
    folder.mkdir(exist_ok=True)
    (folder / "weights").write_text(weights)


def traits(runtime):
    return Traits(["predict"] if runtime.function == "half" else ["predict", "classify"])


def host_of(source, wrap=lambda version, runtime: runtime, **keys):
    config = ModelConfig.model_validate({"type": "tensorflow", "source": str(source), **keys})
    host = ModelHost("m", config, Limits(), wrap, traits=traits)
    host.refresh()
    return host


def settle(host):
    host.refresh()
    host.refresh()


def served(host, choice=None):
    with host.lease(choice) as runtime:
        return runtime.function


def test_a_failed_load_gives_cause_and_remedy_and_waits_before_trying_again(tmp_path, loads):
    put(tmp_path, "broken")
    host = host_of(tmp_path)
    settle(host)
    assert (host.status.state, len(loads)) == ("failed", 1)
    with pytest.raises(ModelUnavailable, match=r"weights is damaged\. Copy it again\."):
        served(host)


def test_a_failed_load_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr(host_module, "FIRST_RETRY_SECONDS", 0)
    host = host_of(tmp_path / "late")
    put(tmp_path / "late", "one")
    host.refresh()
    assert (served(host), host.status.state, host.status.error) == ("one", "ready", None)


@pytest.mark.parametrize(
    ("keys", "versions"),
    [
        ({}, [10]),
        ({"versions": {"latest": 2}}, [2, 10]),
        ({"versions": "all"}, [1, 2, 10]),
        ({"versions": [1, 2]}, [1, 2]),
        ({"labels": {"stable": 1}}, [1, 10]),
    ],
)
def test_the_policy_picks_the_versions(tmp_path, keys, versions):
    for name in ("1", "00000002", "10", "notes"):
        put(tmp_path / name, name)
    assert host_of(tmp_path, **keys).status.versions == versions


def test_a_version_is_asked_for_by_number_or_label(tmp_path):
    put(tmp_path / "1", "one")
    put(tmp_path / "2", "two")
    host = host_of(tmp_path, labels={"stable": 1})
    assert [served(host, choice) for choice in (None, 1, "stable")] == ["two", "one", "one"]
    with pytest.raises(NotFound, match="It serves: 1, 2"):
        served(host, 3)
    with pytest.raises(InvalidRequest, match="It has: stable"):
        served(host, "canary")


def test_an_old_version_is_released_only_after_its_last_request(tmp_path):
    put(tmp_path / "1", "one")
    host = host_of(tmp_path)
    with host.lease(None) as old:
        put(tmp_path / "2", "two")
        settle(host)
        assert (served(host), old.closed) == ("two", False)
    host.refresh()
    assert old.closed


def test_a_version_that_is_still_being_copied_is_left_alone(tmp_path):
    put(tmp_path / "1", "one")
    host = host_of(tmp_path)
    for copied in ("t", "tw", "two"):
        put(tmp_path / "2", copied)
        host.refresh()
        assert served(host) == "one"
    host.refresh()
    assert served(host) == "two"


def test_a_broken_version_never_replaces_a_working_one(tmp_path):
    put(tmp_path / "1", "one")
    host = host_of(tmp_path)
    put(tmp_path / "2", "broken")
    shutil.rmtree(tmp_path / "1")
    settle(host)
    assert (served(host), list(host.status.failed_versions)) == ("one", [2])
    put(tmp_path / "2", "mended")
    settle(host)
    assert (served(host), host.status.versions, host.status.error) == ("mended", [2], None)


def test_at_the_start_a_broken_latest_gives_way_to_the_one_before(tmp_path):
    put(tmp_path / "1", "one")
    put(tmp_path / "2", "broken")
    assert served(host_of(tmp_path)) == "one"


def test_traffic_is_split_by_weight_among_the_versions_that_loaded(tmp_path):
    for name, weights in (("1", "one"), ("2", "two"), ("3", "broken")):
        put(tmp_path / name, weights)
    host = host_of(tmp_path, traffic={1: 90, 2: 10, 3: 50})
    counts = Counter(served(host) for _ in range(10_000))
    assert counts.keys() == {"one", "two"}
    assert counts["two"] == pytest.approx(1000, abs=200)  # over six standard deviations


def test_a_version_that_traffic_names_stays_when_its_folder_goes(tmp_path):
    put(tmp_path / "1", "stable")
    put(tmp_path / "2", "canary")
    host = host_of(tmp_path, traffic={1: 1, 2: 0})
    shutil.rmtree(tmp_path / "1")
    settle(host)
    assert served(host) == "stable"
    assert "names version 1" in host.status.error


@pytest.mark.parametrize(
    "keys", [{"traffic": {1: 95, 2: 5}}, {"labels": {"stable": 1}}, {"versions": [1, 2]}]
)
def test_a_named_version_that_is_missing_is_an_error_until_it_comes(tmp_path, keys):
    put(tmp_path / "2", "canary")
    host = host_of(tmp_path, **keys)
    assert (host.status.state, "names version 1" in host.status.error) == ("ready", True)
    put(tmp_path / "1", "stable")
    settle(host)
    assert (served(host, 1), host.status.error) == ("stable", None)


@pytest.mark.parametrize("folder", ["1", "2"])
def test_a_version_that_can_do_less_does_not_take_over(tmp_path, folder):
    put(tmp_path / "1", "one")
    host = host_of(tmp_path)
    put(tmp_path / folder, "half")
    settle(host)
    assert (served(host), "it cannot classify" in host.status.error) == ("one", True)
    put(tmp_path / folder, "whole")
    settle(host)
    assert (served(host), host.status.error) == ("whole", None)


def test_a_version_that_can_do_less_is_served_if_the_config_names_it(tmp_path):
    put(tmp_path / "1", "one")
    host = host_of(tmp_path, versions=[1, 2])
    put(tmp_path / "2", "half")
    settle(host)
    assert served(host) == "half"


def test_a_version_that_fails_once_loaded_is_closed_and_reported(tmp_path):
    runtimes = []

    def wrap(version, runtime):
        runtimes.append(runtime)
        raise KeyError("signatures")

    put(tmp_path, "one")
    host = host_of(tmp_path, wrap)
    assert (host.status.state, runtimes[0].closed) == ("failed", True)
    assert "KeyError" in host.status.error


def test_a_warning_is_in_the_status_for_as_long_as_its_version_is_served(tmp_path):
    put(tmp_path / "1", "headed")
    host = host_of(tmp_path)
    assert host.status.warnings == ["Version 1: Its head is unused."]
    put(tmp_path / "2", "two")
    settle(host)
    assert host.status.warnings == []


def test_a_hold_outlasts_its_lease_and_takes_in_replaced_versions(tmp_path):
    put(tmp_path / "1", "one")
    host = host_of(tmp_path)
    with ExitStack() as later:
        with host.lease(None) as old:
            later.enter_context(host.hold(old))
        put(tmp_path / "2", "two")
        settle(host)
        with host.hold() as models:
            assert [model.function for model in models] == ["two", "one"]
        assert not old.closed
    host.refresh()
    assert old.closed


@pytest.mark.parametrize(("stable", "is_warned"), [(8, True), (10, False)])
def test_a_version_that_yaml_may_have_read_as_octal_is_warned_of(tmp_path, stable, is_warned):
    for name in ("00000008", "00000010"):
        put(tmp_path / name, name)
    warnings = " ".join(host_of(tmp_path, labels={"stable": stable}).status.warnings)
    assert ("written 00000010, YAML has read it as octal: write 10" in warnings) == is_warned
