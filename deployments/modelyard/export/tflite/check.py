"""Reloads a written file, and holds it against the JAX model."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensor
from modelyard.export.errors import ExportFailed
from modelyard.export.tflite.settings import Settings
from modelyard.export.tflite.source import Source
from modelyard.runtimes.tflite.gpt2_layout import Gpt2Layout, find_layout
from modelyard.runtimes.tflite.model_file import read_model_file
from modelyard.runtimes.tflite.sampling import log_softmax
from modelyard.runtimes.tflite.session import Session
from modelyard.runtimes.tflite.windows import PlainWindow, Row, open_window

MAX_FLOAT32_ERROR = 1e-2
MAX_PERPLEXITY_RISE = {"none": 0.01, "float16": 0.01, "int8": 0.05}
_TEXT_TOKENS = 512
_TIMED_CALLS = 3


@dataclass(frozen=True)
class Report:
    signatures: list[Signature]
    size_bytes: int
    largest_errors: dict[int, float]
    """Of any logit, for each length of prompt."""
    scored_tokens: int
    perplexity: float
    jax_perplexity: float
    seconds_per_call: dict[str, float]


def check(path: Path, source: Source, settings: Settings) -> Report:
    """Raises `ExportFailed` unless the file has the shapes asked for, and the model's answers."""
    file = read_model_file(path)
    layout = _check_shapes(find_layout(file), source, settings)
    window = open_window(Session(path), layout, slots=layout.batch)
    # Real English that comes with Python, and has no part in the int8 calibration.
    text = " ".join(topics["execmodel"].split())
    samples = source.windows_of(text, layout.length, _TEXT_TOKENS).tolist()

    errors = _check_prompts(window, source, samples[0], settings)
    losses = np.hstack([_losses(window.logits(s), source.logits(s), s) for s in samples])
    ours, theirs, divergence = losses.mean(1, dtype=np.float64) if losses.size else [math.nan] * 3
    # On a short text, errors can cancel in the perplexity. In the divergence they cannot.
    rise, limit = np.expm1(max(ours - theirs, divergence)), MAX_PERPLEXITY_RISE[settings.quantize]
    if losses.size and not rise <= limit:
        raise ExportFailed(
            f"The export's perplexity would be {rise:.1%} above the JAX model's, and the limit is "
            f"{limit:.0%}. Use a wider precision for this checkpoint."
        )

    seconds = {layout.window.name: _seconds(lambda: window.logits([0]))}
    if layout.decode:
        seconds[layout.decode.name] = _seconds(lambda: window.step([Row(0, [0])]))
    signatures = [function.signature for function in file.functions.values()]
    size, count = path.stat().st_size, losses.shape[1]
    return Report(signatures, size, errors, count, np.exp(ours), np.exp(theirs), seconds)


def _check_shapes(layout: Gpt2Layout | None, source: Source, settings: Settings) -> Gpt2Layout:
    wanted = (settings.batch, settings.length, source.vocabulary)
    if (
        layout is None
        or (layout.batch, layout.length, layout.vocabulary) != wanted
        or (layout.decode is not None) != settings.kv_cache
        or len(layout.window.outputs) != 1 + len(layout.cache)
    ):
        raise ExportFailed(f"The export does not map {list(wanted[:2])} to {list(wanted)}.")
    return layout


def _check_prompts(
    window: PlainWindow, source: Source, tokens: list[int], settings: Settings
) -> dict[int, float]:
    """Each prompt runs as a padded window; then its last token as a step, in the last row."""
    reference, errors, slot = source.logits(tokens), {}, settings.batch - 1
    for count in sorted({1, min(7, len(tokens)), len(tokens)}):
        prompt = tokens[:count]
        whole = window.logits(prompt)
        window.fill(Row(slot, prompt[:-1]))
        stepped = window.step([Row(other, prompt) for other in range(slot + 1)])[slot]
        ours, theirs = np.vstack([whole, stepped]), reference[[*range(count), count - 1]]
        errors[count] = error = float(np.abs(ours - theirs).max())
        if not math.isfinite(error):
            raise ExportFailed(f"The logits are not finite, on a prompt of length {count}.")
        if settings.quantize == "none" and error > MAX_FLOAT32_ERROR:
            raise ExportFailed(
                f"On a prompt of length {count}, a logit is {error:.3g} from the JAX model's, and "
                f"the limit is {MAX_FLOAT32_ERROR:g}."
            )
        # The perplexity is measured on windows, so steps must be shown to say the same.
        if _divergence(stepped, whole[-1]) > MAX_PERPLEXITY_RISE[settings.quantize]:
            raise ExportFailed(f"A step and a window disagree, on a prompt of length {count}.")
    return errors


def _losses(ours: Tensor, theirs: Tensor, tokens: list[int]) -> Tensor:
    """[3, predicted tokens]: the export's loss, the JAX model's, and the divergence between."""
    targets = np.arange(len(tokens) - 1), np.array(tokens[1:], int)
    losses = [-log_softmax(logits)[targets] for logits in (ours, theirs)]
    return np.stack([*losses, _divergence(ours, theirs)[:-1]])


def _divergence(ours: Tensor, theirs: Tensor) -> Tensor:
    """Kullback-Leibler: how much the loss rises, on text that the reference itself would write."""
    ours, theirs = log_softmax(ours), log_softmax(theirs)
    return np.asarray((np.exp(theirs) * (theirs - ours)).sum(-1))


def _seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(_TIMED_CALLS):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)
