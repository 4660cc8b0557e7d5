"""What running part of a graph does, other than compute its outputs."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

# TensorFlow calls an op stateful if it touches any resource. An op that is not listed here is
# taken to change the model, since that mistake costs speed and the opposite one costs answers.
_HARMLESS = (
    # Naming and reading what the model holds.
    *("Variable", "VariableV2", "VarHandleOp", "ReadVariableOp", "_ReadVariablesOp"),
    *("ResourceGather*", "VariableShape", "VarIsInitializedOp", "IsVariableInitialized"),
    *("DisableCopyOnRead", "ReadFile", "*HashTable*", "InitializeTable*"),
    *("LookupTableFind*", "LookupTableSize*", "LookupTableExport*"),
    *("Sentencepiece*", "Wordpiece*", "BoostedTreesPredict", "BoostedTreesEnsembleResource*"),
    # Control flow, whose functions are looked at in their turn.
    *("StatefulPartitionedCall", "If", "Case", "While", "Ref*"),
    # What jax2tf writes. It is given values, and reaches the model only through its functions.
    "XlaCallModule",
    # Scratch space that lasts one run.
    *("TensorArray*", "Stack*", "Empty", "DeepCopy"),
    # Marked only so that the optimiser leaves them alone.
    *("Assert", "CheckNumerics*", "Print*", "GuaranteeConst", "DeviceIndex", "CudnnRNN*"),
)
_RANDOM = ("Random*", "*TruncatedNormal", "Multinomial", "*CandidateSampler", "SampleDistorted*")


class GraphOps:
    """Finds the types of op that a run can reach, through the function library too."""

    def __init__(self, graph: tf.compat.v1.GraphDef) -> None:
        self._nodes = {node.name: node for node in graph.node}
        self._functions = {f.signature.name: f for f in graph.library.function}

    def between(self, feeds: Iterable[str], fetches: Iterable[str]) -> frozenset[str]:
        ops: set[str] = set()
        called: set[str] = set()
        pending = list(self._ancestors(set(feeds), fetches))
        while pending:
            node = pending.pop()
            ops.add(node.op)
            for name in (self._functions.keys() & _callees(node)) - called:
                called.add(name)
                pending.extend(self._functions[name].node_def)
        return frozenset(ops - called)

    def _ancestors(self, feeds: set[str], fetches: Iterable[str]) -> Iterator[tf.compat.v1.NodeDef]:
        seen: set[str] = set()
        pending = list(fetches)
        while pending:
            edge = pending.pop()
            name, _, port = edge.partition(":")
            if f"{name}:{port or 0}" in feeds or (name := name.removeprefix("^")) in seen:
                continue
            seen.add(name)
            yield self._nodes[name]
            pending.extend(self._nodes[name].input)


def _callees(node: tf.compat.v1.NodeDef) -> set[str]:
    names = {node.op}
    for value in node.attr.values():
        names.update(function.name for function in (value.func, *value.list.func))
    return names


def matches(op: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(op, pattern) for pattern in patterns)


def is_random(op: str) -> bool:
    return matches(op, _RANDOM)


def changes_model(ops: frozenset[str]) -> bool:
    """Whether a run that reaches these ops leaves something behind for the next."""
    # An import fills a static table once, but replaces what a mutable one holds.
    all_static = not any(matches(op, ["*Mutable*HashTable*"]) for op in ops)
    return any(mutates(op) for op in ops if not (all_static and op.startswith("LookupTableImport")))


def mutates(op: str) -> bool:
    definition = op_def_registry.get(op)
    # TF1's Assign and its kin are not marked stateful: they write through a reference.
    touches_state = definition.is_stateful or any(arg.is_ref for arg in definition.input_arg)
    return touches_state and not matches(op, _HARMLESS + _RANDOM)
