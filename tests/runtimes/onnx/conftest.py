import onnx
import pytest
from onnx import parser

from modelyard.core.contracts import LoadOptions
from modelyard.runtimes.onnx import runtime


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def load(warnings):
    return lambda path, **options: runtime.load(path, LoadOptions(warn=warnings.append, **options))


@pytest.fixture
def write(tmp_path):
    """Saves a graph that is given in ONNX's text syntax."""

    def save(graph, name="m.onnx", change=lambda model: None):
        model = parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g {graph}')
        change(model)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(onnx.ModelProto.SerializeToString(model))
        return tmp_path / name

    return save
