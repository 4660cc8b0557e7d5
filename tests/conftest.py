import gc
import os

import pytest
from hypothesis import settings

from tests.fixtures.isolation import isolate_process

isolate_process()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

STARTS_RAY = (
    "tests/changes/",
    "tests/end_to_end/",
    "tests/faults/",
    "tests/high_throughput/",
    "tests/offline/test_on_ray",
    "tests/serve/test_without_haproxy",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A group runs in order in one process, so there is one Ray at a time."""
    for item in items:
        group = "ray" if item.nodeid.startswith(STARTS_RAY) else item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    """Or each full garbage collection would search TensorFlow, JAX and every client library."""
    gc.freeze()


def pytest_runtest_setup(item):
    """Ray's workers, at a niceness of 15, go first: a cluster uses CPU while it lasts."""
    if "PYTEST_XDIST_WORKER" in os.environ and not item.nodeid.startswith(STARTS_RAY):
        os.nice(max(0, 17 - os.nice(0)))


@pytest.fixture(scope="session")
def mxnet_models(tmp_path_factory):
    from tests.fixtures.mxnet_models import build_models

    return build_models(tmp_path_factory.mktemp("mxnet"))
