"""A TF Hub handle or module, as the next version of a standard servable."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from modelyard.core.contracts import LoadOptions, Progress, ignore_progress
from modelyard.core.errors import ModelyardError
from modelyard.core.signatures import DEFAULT_SIGNATURE, Signature
from modelyard.export.comparison import compare, sample_source
from modelyard.export.errors import ExportFailed
from modelyard.export.graph_writer import copy_files, write_graph
from modelyard.export.object_writer import write_object
from modelyard.export.routes import Route, plan_routes
from modelyard.export.versions import publish, staged_version
from modelyard.runtimes.tensorflow import runtime
from modelyard.runtimes.tensorflow.errors import cause_of
from modelyard.runtimes.tensorflow.meta_graph import read_meta_graph
from modelyard.sources.fetch import fetch
from modelyard.sources.versions import list_versions


@dataclass(frozen=True)
class Export:
    folder: Path
    verdicts: dict[Signature, str]
    """Each signature, and how it compared with the source."""
    notes: list[str]


def export_savedmodel(source: str, base: Path, progress: Progress = ignore_progress) -> Export:
    """Raises `LoadError` for the source's faults, and `ExportFailed` for the rest."""
    with _step(f"Could not write to {base}"), staged_version(base) as staged, ExitStack() as stack:
        if versions := list_versions(source):
            source = versions[max(versions)].source
        fetched = fetch(source, progress=progress)
        module = stack.enter_context(runtime.saved_model_of(fetched, progress))
        with closing(runtime.load(module, LoadOptions(progress=progress))) as original:
            routes, samples = plan_routes(original), sample_source(original)
        with _plain_path(module) as module_link, _plain_path(staged) as staged_link:
            progress("writing")
            with _step("TensorFlow could not save the model"):
                notes = _write(routes, module_link, staged_link)
            progress("reloading and comparing")
            with _step("TensorFlow could not load the export"):
                verdicts = compare(staged_link, routes, samples)
        return Export(publish(staged, base), verdicts, notes)


def _write(routes: dict[str, Route], source: Path, target: Path) -> list[str]:
    meta_graph = read_meta_graph(source, gpu=False)
    if meta_graph.HasField("object_graph_def"):
        write_object(list(meta_graph.meta_info_def.tags), routes, source, target)
    else:
        write_graph(meta_graph, routes, source, target)
    notes = []
    copy_files(source / "assets.extra", target / "assets.extra")
    warm_up = target / "assets.extra" / "tf_serving_warmup_requests"
    if DEFAULT_SIGNATURE not in routes:
        notes.append(f"There is no clear choice for {DEFAULT_SIGNATURE}: requests must name one.")
    elif routes[DEFAULT_SIGNATURE].text_keys and warm_up.exists():
        # TF Serving refuses a version whose warm-up fails.
        warm_up.unlink()
        notes.append(f"{warm_up.name} is left out: {DEFAULT_SIGNATURE} has new keys.")
    return notes


@contextmanager
def _plain_path(folder: Path) -> Iterator[Path]:
    """TensorFlow reads a checkpoint's path as a glob, and has no way to escape one."""
    with TemporaryDirectory() as scratch:
        link = Path(scratch) / "model"
        link.symlink_to(folder.absolute())
        yield link


@contextmanager
def _step(failure: str) -> Iterator[None]:
    try:
        yield
    except ModelyardError:
        raise
    except Exception as error:
        raise ExportFailed(f"{failure}: {cause_of(error)}") from error
