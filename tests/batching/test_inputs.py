import numpy as np
import pytest

from modelyard import InvalidRequest
from modelyard.batching.inputs import conform
from modelyard.core.signatures import Signature, TensorSpec
from modelyard.core.tensors import string_tensor


def taking(**dtypes):
    return Signature("s", tuple(TensorSpec(name, dtype) for name, dtype in dtypes.items()), ())


@pytest.mark.parametrize(
    ("values", "dtype"), [([1, 2], "float32"), ([0.5, np.inf], "float32"), ([0, 255], "uint8")]
)
def test_values_that_fit_take_the_models_dtype(values, dtype):
    result = conform({"": np.array(values)}, taking(x=dtype))
    np.testing.assert_array_equal(result["x"], np.array(values, dtype), strict=True)


@pytest.mark.parametrize(
    ("tensor", "dtype", "message"),
    [
        (np.array([1.0]), "int32", "not of expected type: int32"),
        (np.array([256]), "uint8", "holds 256"),
        (np.array([-1]), "uint64", "holds -1"),
        (np.array([1e39]), "float32", "does not fit float32"),
        (np.array([True]), "float32", "got bool"),
        (np.array([1]), "bool", "got int64"),
        (np.array([1]), "string", "not of expected type: string"),
        (string_tensor(["1"]), "float32", "got string"),
    ],
)
def test_nothing_is_cast_lossily(tensor, dtype, message):
    with pytest.raises(InvalidRequest, match=f"{message}.*The signature is s"):
        conform({"x": tensor}, taking(x=dtype))


def test_wrong_names_are_all_listed():
    with pytest.raises(InvalidRequest, match="'b' is missing, input 'c' is unknown"):
        conform({"a": np.ones(1), "c": np.ones(1)}, taking(a="float64", b="float64"))
