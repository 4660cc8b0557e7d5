from contextlib import closing

import pytest

from modelyard.core.errors import InvalidRequest
from modelyard.core.generation import GenerationRequest as Request
from modelyard.generation.runtime import EngineRuntime
from tests.fixtures.completions import check_resumes_at_every_cut, complete
from tests.fixtures.toy_model import ByteTokenizer, CountingModel


@pytest.fixture
def runtime():
    with closing(EngineRuntime(CountingModel(slots=2), ByteTokenizer(), "cpu")) as runtime:
        yield runtime


@pytest.mark.parametrize(
    "asked",
    [
        Request("éa", max_tokens=6, echo=True, logprobs=0),
        Request("a", stop=("bcx", "efg"), logprobs=0),
        Request("a", stop=("cdx",), max_tokens=3),
        Request((118, 119), echo=True),
        Request((0xC0,), max_tokens=5, logprobs=0),  # lead bytes, each held back
    ],
)
def test_a_completion_cut_at_any_point_goes_on_as_if_unbroken(runtime, asked):
    assert len(check_resumes_at_every_cut(runtime, asked)) >= 3


@pytest.mark.parametrize("settings", [{"max_tokens": 1}, {"max_tokens": 0}, {"stop": ("b",)}])
def test_tokens_past_the_end_are_refused(runtime, settings):
    with pytest.raises(InvalidRequest, match="already_generated"):
        complete(runtime, Request("a", already_generated=(98, 99), **settings))
