import pytest
from hypothesis import settings

from tests.fixtures.isolation import isolate_process

isolate_process()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def mxnet_models(tmp_path_factory):
    from tests.fixtures.mxnet_models import build_models

    return build_models(tmp_path_factory.mktemp("mxnet"))
