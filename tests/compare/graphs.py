"""Small ONNX models, whose answers can be worked out by hand."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WEIGHTS = np.array([[1, 0, 2], [0, 1, -1]], np.float32)


def write_linear(folder, weights=WEIGHTS, bias=0, output="y", then="Identity", dtype=np.float32):
    """`output` = `then`(x @ weights + bias), for x of [?, 2]."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    constants = {"weights": weights, "bias": bias}
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "weights"], ["product"]),
            helper.make_node("Add", ["product", "bias"], ["sum"]),
            helper.make_node(then, ["sum"], ["result"]),
            helper.make_node("Cast", ["result"], [output], to=element),
        ],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 2])],
        [helper.make_tensor_value_info(output, element, ["rows", weights.shape[1]])],
        [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()],
    )
    folder.mkdir(parents=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    return folder
