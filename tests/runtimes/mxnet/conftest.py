import contextlib
import shutil

import pytest

from modelyard.core.contracts import LoadOptions
from modelyard.runtimes.mxnet.runtime import load
from tests.fixtures.mxnet_models import build_models


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    return build_models(tmp_path_factory.mktemp("mxnet"))


@pytest.fixture
def copy_of(models, tmp_path):
    return lambda name: shutil.copytree(models / name, tmp_path / name)


@pytest.fixture
def loaded():
    """Loads models, and closes them when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda path, **options: stack.enter_context(
            contextlib.closing(load(path, LoadOptions(**{"threads": 1, **options})))
        )
