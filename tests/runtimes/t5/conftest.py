import pytest

from tests.fixtures.t5 import write_tiny_t5


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    return write_tiny_t5(tmp_path_factory.mktemp("tiny_t5"))
