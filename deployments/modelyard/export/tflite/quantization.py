"""From float32 parameters to smaller ones."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from modelyard.core.tensors import Tensor
from modelyard.export.tflite.flatbuffer import Model
from modelyard.export.tflite.matrices import FloatMatrix, Int8Matrix
from modelyard.export.tflite.network import EMBEDDING, HEAD, Network, Parameters
from modelyard.export.tflite.source import Source
from modelyard.runtimes.tflite.gpt2_layout import INPUT_IDS
from modelyard.runtimes.tflite.model_file import read_model_file
from modelyard.runtimes.tflite.session import Session

_SAMPLE_TOKENS, _SAMPLE_LENGTH = 384, 64
# The head's outliers are the largest, and no later layer evens out what they do to the rounding.
_HEAD_CHANNELS_PER_FLOAT = 48

# Which channels are large hardly depends on the text, so a little of several kinds is enough.
_SAMPLE = """\
The harbour authority said on Tuesday that the north pier would stay closed until 14 March, after \
divers found cracks in 3 of its 22 columns. Repairs are expected to cost $4.7 million.

"I don't see why we should wait," Marta said. She put the lamp down and listened. Somewhere below \
them a door opened, and her brother, who had not spoken since supper, began to laugh.

Enzymes lower the activation energy of a reaction without being consumed by it. Most are proteins, \
and their activity depends on temperature (typically 35-40 °C) and on pH; see Table 2 and Fig. 5b.

Heat the oil in a wide pan, add two chopped onions, and stir until they're soft. Season well!
Q: Can I get a refund if my order hasn't shipped? A: Yes - email us at help@example.com.

for (int i = 0; i < count; i++) { total += prices[i] * 1.2; } // TODO: rounding
<a href="https://example.org/news?id=2041">READ MORE</a>

Between 1815 and 1848 the kingdom's population nearly doubled, while its Parliament, still elected \
by a few thousand landowners, refused every petition for reform. Il pleuvait depuis trois jours, \
und niemand wusste, wann der Zug kommen würde. 東京は晴れです。

lol that was honestly the best game I've seen all year... United were 2-0 down with ten minutes \
left and STILL won. Who else stayed up for it?

The tenant shall, within thirty (30) days of written notice, restore the premises to their former \
condition, unless the parties agree otherwise under Section 8.
"""


def to_float16(parameters: Parameters) -> Parameters:
    with np.errstate(over="ignore"):  # the check finds a weight that is too large
        matrices = {
            name: replace(matrix, weight=matrix.weight.astype(np.float16))
            for name, matrix in _float_matrices(parameters).items()
        }
    return replace(parameters, matrices=matrices)


def to_int8(parameters: Parameters, source: Source, scratch: Path) -> Parameters:
    length = min(_SAMPLE_LENGTH, len(parameters.positions))
    windows = source.windows_of(_SAMPLE, length, _SAMPLE_TOKENS)
    seen = _matrix_inputs(parameters, windows, scratch / "calibration.tflite")
    width = parameters.positions.shape[1]
    seen[EMBEDDING] = np.zeros((1, width), np.float32)  # it is only looked up
    kept = {HEAD: width // _HEAD_CHANNELS_PER_FLOAT}
    matrices = {
        name: Int8Matrix(matrix, seen[name], kept.get(name, 0))
        for name, matrix in _float_matrices(parameters).items()
    }
    return replace(parameters, matrices=matrices)


def _float_matrices(parameters: Parameters) -> dict[str, FloatMatrix]:
    return {name: m for name, m in parameters.matrices.items() if isinstance(m, FloatMatrix)}


def _matrix_inputs(parameters: Parameters, windows: Tensor, path: Path) -> dict[str, Tensor]:
    """What each matrix is applied to, from a float32 file that has those as its outputs."""
    model = Model()
    graph = model.add_graph("calibration")
    network = Network(graph, parameters, *windows.shape)
    network.write_window(with_cache=False)
    for name, value in network.matrix_inputs.items():
        graph.output(name, value)
    model.write(path, {})
    try:
        (function,) = read_model_file(path).functions.values()
        return Session(path).run(function, {INPUT_IDS: windows})
    finally:
        path.unlink()
