"""Opens a source as its runtime would. A framework is imported only for a model of its own."""

from contextlib import closing
from pathlib import Path

from modelyard.config.schema import ModelConfig
from modelyard.core.contracts import (
    LoadOptions,
    Progress,
    TensorRuntime,
    ignore_progress,
    text_interfaces,
)
from modelyard.hosting.clients import conventions_of, for_clients
from modelyard.hosting.sample_inputs import sample_inputs
from modelyard.inspection.detection import detect_type
from modelyard.inspection.findings import Findings, Trial
from modelyard.inspection.trial_inputs import find_trial
from modelyard.runtimes.architectures import type_in_config
from modelyard.runtimes.model_archive import suggesting_handler
from modelyard.runtimes.python.files import read_signatures
from modelyard.runtimes.registry import RUNTIMES, call_hook
from modelyard.sources.fetch import fetch
from modelyard.sources.uri import is_local, redact
from modelyard.sources.versions import list_versions


def examine(source: str, progress: Progress = ignore_progress) -> Findings:
    """Raises `LoadError` for a source that could not be served."""
    versions = list_versions(source)
    latest = versions[max(versions)].source if versions else source
    path = fetch(latest, progress=progress, check_config=type_in_config)
    shown = str(_absolute(source)) if is_local(source) else redact(source)
    with suggesting_handler(path):
        findings = Findings(detect_type(path, shown), shown, list(versions))
    if not is_local(source) and shown != source:
        findings.warnings.append("The source's credentials and query are not shown: put them back.")

    entry = RUNTIMES[findings.type]
    if entry.kind == "language":
        # Its shapes are in its config, and loading it would compile for a long time.
        findings.tasks = ["complete", "score"]
        _add_details(path, findings)
        return findings
    if entry.runs_code:
        _read_program(path, findings)
        return findings
    options = LoadOptions(
        max_batch_size=1, precision="float32", progress=progress, warn=findings.warnings.append
    )
    with closing(entry.load(path, options)) as runtime:
        _add_details(runtime, findings)
        config = ModelConfig(type=findings.type, source=str(path))
        served = for_clients(runtime, path, config, findings.warnings.append)
        _examine_tensors(served, findings)
    return findings


def _absolute(source: str) -> Path:
    """A link keeps its name, since it may be pointed elsewhere later."""
    path = Path(source).expanduser().absolute()
    return path.resolve() if ".." in path.parts else path


def _add_details(model: Path | TensorRuntime, findings: Findings) -> None:
    if hook := RUNTIMES[findings.type].details:
        findings.details = call_hook(hook, model, findings.warnings.append)


def _read_program(path: Path, findings: Findings) -> None:
    """It is not run: no config has named it yet."""
    (signature,) = read_signatures(path).values()
    findings.tasks, findings.signatures = ["predict"], [signature]
    if inputs := next(sample_inputs(signature), None):
        findings.trial = Trial(None, inputs)
    findings.warnings.append(
        "It is a program, which was read and not run. Serving it runs it with the replica's rights."
    )


def _examine_tensors(runtime: TensorRuntime, findings: Findings) -> None:
    findings.signatures = list(runtime.signatures.values())
    if getattr(runtime, "language", None) is not None:
        findings.tasks = ["complete", "score"]
    for task, text in text_interfaces(runtime.text).items():
        findings.tasks.append(task)
        if text.labels:
            findings.details["labels"] = len(text.labels)
        if text.prompts:
            findings.details["prompts"] = ", ".join(text.prompts)
    if not findings.tasks:
        findings.trial = find_trial(runtime)
    findings.tasks.append("predict")
    for inputs in conventions_of(runtime).images.inputs.values():
        recipes = (f"JPEG or PNG as {name}, by {one.recipe}" for name, one in inputs.items())
        findings.details.setdefault("images", "; ".join(recipes))
