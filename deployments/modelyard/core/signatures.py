"""What a tensor model takes and gives."""

from dataclasses import dataclass
from typing import Literal

DEFAULT_SIGNATURE = "serving_default"
LABELS_SIGNATURE = "top_labels"
"""Of a classifier with labels: the best `labels` of each row, and their `scores`."""
HANDLER_SIGNATURE = "invoke"
"""Of an archive's handler: the parts and headers of an HTTP request, and those of its answer."""


@dataclass(frozen=True, slots=True)
class TensorSpec:
    name: str
    dtype: str
    """NumPy's name for the element type, or `string`."""
    shape: tuple[int | None, ...] | None = None
    """None for a dimension of any size, or for a tensor of any rank."""
    batch_axis: int = 0
    """For an input: the axis that counts rows."""
    graph_name: str = ""
    """The framework's own name for the tensor, where it differs. Only shown in metadata."""

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.name}: {self.dtype}[...]"
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.name}: {self.dtype}[{sizes}]"


@dataclass(frozen=True, slots=True)
class Signature:
    """One function of a model, with what the batching layer must know to leave answers alone."""

    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    """In the graph's own order."""
    method: Literal["predict", "classify", "regress"] = "predict"
    stateful: bool = False
    """A run changes the model. Each request then runs exactly once, exactly as it came."""
    rowwise: bool | None = None
    """Whether output row i depends on input row i alone. None leaves it to the batch probe."""
    fixed_batch: int | None = None
    """The only number of rows that the graph runs, if it has one."""
    bucketed: bool = False
    """A new number of rows is costly (a bind, a compile), so pad to a power of two if possible."""
    any_inputs: bool = False
    """It is Python code that declares none, so it takes any names, dtypes and shapes."""
    any_outputs: bool = False
    """Likewise. Only an answer shows its outputs."""

    def __str__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        inputs, outputs = (
            "..." if self.any_inputs else inputs,
            "..." if self.any_outputs else outputs,
        )
        return f"{self.name}({inputs}) -> ({outputs})"
