import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from modelyard import InvalidRequest, TooLarge
from modelyard.config.schema import Limits
from modelyard.core.tensors import string_tensor
from modelyard.protocols.wire.json_tensors import tensor_from_json, tensor_to_json
from modelyard.protocols.wire.json_text import dump_json, parse_json

DTYPES = st.sampled_from(["bool", "int8", "int64", "uint64", "float16", "float32", "float64"])


@given(arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0)))
def test_a_tensor_survives_json(tensor):
    parsed = parse_json(dump_json(tensor_to_json(tensor)), Limits(), lenient=True)
    np.testing.assert_array_equal(tensor_from_json("x", parsed).astype(tensor.dtype), tensor)


@given(st.lists(st.binary(), min_size=1), st.booleans())
def test_any_bytes_survive_json(items, binary):
    parsed = json.loads(dump_json(tensor_to_json(string_tensor(items), binary=binary)))
    assert tensor_from_json("x", parsed).tolist() == items


@pytest.mark.parametrize(
    "value",
    [[[1], [1, 2]], [1, [2]], [[[1]], [[1, 2]]], [1, "1"], [1, True], [None], [{"b64": "*"}], [{}]],
)
def test_ragged_or_mixed_lists_are_refused(value):
    with pytest.raises(InvalidRequest, match=r"^x: "):
        tensor_from_json("x", value)


def test_depth_is_limited_and_brackets_in_strings_do_not_count():
    text = json.dumps('\\"' + "[" * 100).encode()
    assert parse_json(b"[" * 32 + text + b"]" * 32, Limits())
    with pytest.raises(TooLarge, match=r"limits\.max_json_depth"):
        parse_json(b"[" + text + b"," + b"[" * 32 + b"]" * 33, Limits())


def test_nan_and_trailing_text_pass_only_where_tf_serving_allows_them():
    assert np.isnan(parse_json(b'{"x": NaN} and more', Limits(), lenient=True)["x"])
    with pytest.raises(InvalidRequest, match="JSON Parse error"):
        parse_json(b'{"x": NaN}', Limits())
