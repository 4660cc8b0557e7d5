"""Runs every operator case and small model of ONNX's backend tests as a `type: onnx` model.

    python -m benchmarks.onnx_conformance

A case that fails is run in ONNX Runtime alone too, to tell its faults from ours. The exit status
is 1 if any wrong answer is ours.
"""

import sys
import warnings
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import LoadError, ModelyardError
from modelyard.runtimes.onnx import runtime
from tests.fixtures.onnx_cases import as_tensor, check_case, stored_data

OURS = "WRONG, and ONNX Runtime alone is right"


def verdict(file, case, inputs, outputs):
    try:
        model = runtime.load(file, LoadOptions(threads=1))
    except LoadError as error:
        if "which is not served" in error.cause:
            return "refused: a type that is not served"
        return "refused by ONNX Runtime" if error.cause.startswith("ONNX Runtime") else OURS
    if any(value is None or _is_ragged(value) for value in (*inputs, *outputs)):
        return "not run: an absent or ragged value, which no tensor holds"
    try:
        check_case(model, inputs, outputs, case.rtol, case.atol)
    except (AssertionError, ModelyardError):
        if model.graph.random_operators:
            return "random, so not compared"
        return OURS if _is_right_alone(file, case, inputs, outputs) else "ONNX Runtime alone fails"
    return "passed"


def _is_ragged(value):
    return isinstance(value, list) and len({np.shape(item) for item in value}) != 1


def _is_right_alone(file, case, inputs, outputs):
    session = runtime.ort.InferenceSession(file)
    values = (
        onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in inputs
    )
    feeds = {
        end.name: value if isinstance(value, list) else np.asarray(value)
        for end, value in zip(session.get_inputs(), values, strict=False)
    }
    try:
        for given, expected in zip(session.run(None, feeds), outputs, strict=True):
            given, expected = as_tensor(given), as_tensor(expected)
            assert given.shape == expected.shape
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(given, expected, case.rtol, case.atol)
            else:
                np.testing.assert_array_equal(given, expected)
    except Exception:
        return False
    return True


def main(scratch):
    warnings.simplefilter("ignore")  # The cases overflow on purpose.
    runtime.ort.set_default_logger_severity(4)
    found = defaultdict(list)
    for case in load_model_tests(kind="simple"):
        found[verdict(Path(case.model_dir, "model.onnx"), case, *stored_data(case))].append(
            case.name
        )
    for case in load_model_tests(kind="node"):
        onnx.save(case.model, file := scratch / "model.onnx")
        found[verdict(file, case, *case.data_sets[0])].append(case.name)
    print(f"ONNX {onnx.__version__}, ONNX Runtime {runtime.ort.__version__}")
    for outcome, names in sorted(found.items(), key=lambda item: -len(item[1])):
        print(f"{len(names):5} {outcome}" + (f": {', '.join(names)}" if len(names) <= 30 else ""))
    return OURS in found


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
