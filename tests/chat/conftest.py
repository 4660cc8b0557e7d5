from contextlib import closing

import pytest

from modelyard.core.contracts import LoadOptions
from modelyard.runtimes.transformer.llama import load
from tests.fixtures.chat import write_tiny_chat


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return write_tiny_chat(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="session")
def runtime(folder):
    with closing(load(folder, LoadOptions(max_batch_size=8, precision="int8"))) as runtime:
        yield runtime
