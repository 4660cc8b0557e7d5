"""Follows an input's rows through a graph, to find their axis and any count that is baked in."""

from collections.abc import Iterator

from modelyard.runtimes.mxnet.symbol import Graph, Node

_RESHAPES = frozenset({"Reshape", "reshape"})
_TIME_MAJOR_OPS = frozenset({"RNN", "SequenceLast", "SequenceMask", "SequenceReverse"})
_SPLITS = frozenset({"SliceChannel", "split"})
_LOSES_ROWS = frozenset(
    {"stack", "take", "gather_nd", "reshape_like", "shape_array", "tile", "_contrib_MultiBoxPrior"}
)


def find_batch_axis(graph: Graph, variable: int) -> int:
    """0, unless the variable's layout or an operator says that its first axis is time."""
    layout = graph.nodes[variable].attributes.get("__layout__", "")
    if "N" in layout:
        return layout.index("N")
    for node, slot, axis in _follow(graph, variable, 0, through_reshapes=False):
        # An RNN's states, inputs 2 and 3, have their layers first.
        is_sequence = node.op in _TIME_MAJOR_OPS and (slot == 0 or node.op == "RNN")
        if is_sequence and slot < 4 and axis == node.integer("axis", 0):
            return 1
        if node.op in _SPLITS and axis == node.integer("axis", 1) == 0 and _squeezes(node):
            return 1
    return 0


def find_baked_batch(graph: Graph, variable: int, batch_axis: int) -> int | None:
    """The number of rows that a Reshape spells out, if one does."""
    counts = [
        count
        for node, _, axis in _follow(graph, variable, batch_axis, through_reshapes=True)
        if node.op in _RESHAPES and (count := _spelt_rows(node, axis))
    ]
    # A larger count is the rows merged with another axis.
    return min(counts, default=None)


def _follow(
    graph: Graph, variable: int, axis: int, *, through_reshapes: bool
) -> Iterator[tuple[Node, int, int]]:
    """Each operator that the axis reaches: the node, which of its inputs, and the axis there."""
    axes = {variable: axis}
    for index in graph.needed:
        node = graph.nodes[index]
        for slot, edge in enumerate(node.inputs):
            if edge.node not in axes:
                continue
            yield node, slot, axes[edge.node]
            after = _axis_after(node, slot, axes[edge.node])
            if after is not None and (through_reshapes or node.op not in _RESHAPES):
                axes.setdefault(index, after)


def _axis_after(node: Node, slot: int, axis: int) -> int | None:
    """Where an operator puts an axis; None where that cannot be told without shapes."""
    if node.op in ("SwapAxis", "swapaxes"):
        first, second = node.integer("dim1", 0), node.integer("dim2", 0)
        return {first: second, second: first}.get(axis, axis)
    if node.op == "transpose":
        order = node.integers("axes")
        return order.index(axis) if axis in order else None
    if node.op == "expand_dims":
        return axis + (0 <= node.integer("axis", 0) <= axis)
    if node.op in ("Concat", "concat"):
        return None if node.integer("dim", 1) == axis else axis
    if node.op == "SequenceLast":
        return 0
    if node.op in ("SequenceMask", "SequenceReverse") and slot == 1:  # One length a row.
        return 1 - node.integer("axis", 0)
    # These read only sizes. Anchors and positions that are made so have no rows of their own.
    if node.op == "slice_like" and slot == 1:
        return axis if axis in (node.integers("axes") or (axis,)) else None
    if node.op == "_contrib_arange_like" and (counted := node.integers("axis")):
        return 0 if axis in counted else None
    if node.op in ("squeeze", "sum", "mean", "max", "min") or node.op in _SPLITS:
        removed = node.integers("axis")
        if axis in removed:
            return None
        keeps = not _squeezes(node) if node.op in _SPLITS else _is_set(node, "keepdims")
        return axis if keeps else axis - sum(0 <= other < axis for other in removed)
    if node.op in _RESHAPES:
        sizes = _target(node)
        keeps = len(sizes) > axis and sizes[axis] in (0, -1)
        return axis if keeps or _spelt_rows(node, axis) else None
    return None if node.op in _LOSES_ROWS else axis


def _target(reshape: Node) -> tuple[int, ...]:
    if sizes := reshape.integers("shape"):
        return sizes
    sizes = reshape.integers("target_shape")
    return (0, *sizes[1:]) if _is_set(reshape, "keep_highest") else sizes


def _spelt_rows(reshape: Node, axis: int) -> int | None:
    sizes = _target(reshape)
    # (time, rows, features) made into two axes has merged its rows away.
    if len(sizes) <= (axis + 1 if axis else 0) or sizes[axis] <= 0:
        return None
    return sizes[axis] if all(size >= -1 for size in sizes[:axis]) else None


def _squeezes(split: Node) -> bool:
    return _is_set(split, "squeeze_axis")


def _is_set(node: Node, flag: str) -> bool:
    return node.attributes.get(flag, "").lower() in ("1", "true")
