"""Opens an ONNX Runtime session on the replica's device, and says whose fault its errors are."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime as ort

from modelyard.core.contracts import LoadOptions
from modelyard.core.errors import InferenceFailed, InvalidRequest, LoadError, ModelyardError
from modelyard.runtimes.onnx.graph import Graph, with_built_in_locale

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_CUDA_OPTIONS = {
    # It keeps 10 bits of a float32, and only in the kernels for some batch sizes.
    "use_tf32": "0",
    # Replicas share a card, and by default each doubles its memory when it needs more.
    "arena_extend_strategy": "kSameAsRequested",
    # The default times every algorithm again for each new batch size.
    "cudnn_conv_algo_search": "HEURISTIC",
}
_ONLY_FATAL = 4
# Later releases need CUDA 13, whose cuDNN would overwrite the one that JAX and TensorFlow use.
_GPU_REMEDY = (
    "Uninstall the package onnxruntime, then install `onnxruntime-gpu[cuda,cudnn]<1.27` and "
    "NVIDIA's driver. Or set `gpus: 0`."
)
_CUDA_FAILURE = re.compile(r"CU\w+ failure")
# A status code, or a line of ONNX Runtime's source and the C++ function that it is in.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
    r"|/onnxruntime_src/\S+ (?:.*?\)(?: const)? (?:\[with .*?\] )?)?"
)
_NEWEST_OPSET = re.compile(r"support for domain (\S+) is till opset (\d+)")
_MAX_CHARACTERS = 400
_NOT_THE_INPUTS = re.compile(r"NOT_IMPLEMENTED|EP_FAIL|bad_alloc|allocate memory|CU\w+ failure")


def open_session(graph: Graph, options: LoadOptions) -> ort.InferenceSession:
    settings = ort.SessionOptions()
    # Left to itself, it counts the machine's cores and pins a thread to each.
    settings.intra_op_num_threads = options.threads or len(os.sched_getaffinity(0))
    # Between runs, the cores belong to the ingress and to other models.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    settings.add_session_config_entry("session.load_model_format", "ONNX")
    settings.log_severity_level = _ONLY_FATAL  # Its errors are raised too, and may quote inputs.
    if options.gpu:
        if _CUDA not in ort.get_available_providers():
            raise LoadError("It was given a GPU, and this ONNX Runtime has no CUDA", _GPU_REMEDY)
        ort.preload_dlls()  # CUDA's libraries come as wheels, where the loader does not look.
    providers = [(_CUDA, _CUDA_OPTIONS), _CPU] if options.gpu else [_CPU]
    try:
        with _private_files(graph) as file:
            session = ort.InferenceSession(
                file, settings, providers, enable_fallback=False, read_config_from_model=False
            )
    except Exception as error:  # Its errors share no base class.
        raise _load_failure(graph, error) from error
    if options.gpu and _CUDA not in session.get_providers():
        raise LoadError("It was given a GPU, and ONNX Runtime could not start CUDA", _GPU_REMEDY)
    return session


def device_of(session: ort.InferenceSession) -> str:
    return "gpu:0 (CUDA)" if _CUDA in session.get_providers() else "cpu"


def run_failure(error: Exception, has_inputs: bool) -> ModelyardError:
    """The graph is fixed, so what makes one run fail and not another is usually its inputs."""
    if not has_inputs or isinstance(error, MemoryError) or _NOT_THE_INPUTS.search(str(error)):
        return InferenceFailed(f"The model failed: {_cause(error)}")
    return InvalidRequest(f"The model refused the input: {_cause(error)}")


def _load_failure(graph: Graph, error: Exception) -> LoadError:
    cause = _cause(error)
    remedy = "Check that its files are whole, and export it with standard operators."
    if found := _NEWEST_OPSET.search(str(error)):
        domain, newest = found.groups()
        cause = f"it has opset {graph.opsets.get(domain)} of {domain}, and {newest} is the newest"
        remedy = "Export it for that opset, or convert it with `onnx.version_converter`."
    elif _CUDA_FAILURE.search(cause):
        remedy = "Check NVIDIA's driver and the card's free memory, or set `gpus: 0`."
    return LoadError(
        f"ONNX Runtime {ort.__version__} cannot load {graph.file.name}: {cause}", remedy
    )


def _cause(error: Exception) -> str:
    return " ".join(_NOISE.sub("", str(error)).split())[:_MAX_CHARACTERS] or type(error).__name__


@contextmanager
def _private_files(graph: Graph) -> Iterator[Path]:
    """External data stays mapped, so overwriting the original would change a loaded model."""
    if not (graph.external_data or graph.changes_case):
        yield graph.file
        return
    with TemporaryDirectory() as folder:
        for name, original in {graph.file.name: graph.file, **graph.external_data}.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, Path(folder, name))
        file = Path(folder, graph.file.name)
        if graph.changes_case:
            file.write_bytes(with_built_in_locale(file))
        yield file
