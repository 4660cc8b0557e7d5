"""`hooks`: a user's `preprocess` and `postprocess` around any tensor runtime.

Clients, and the batch probe, see the three as one function. Within it a batch runner of its own
fits whatever `preprocess` gives, in any number of rows, to the model's dtypes and batch size.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import replace
from functools import partial

from modelyard.batching.batch_probe import GraphHints
from modelyard.batching.inputs import conform
from modelyard.batching.runner import BatchRunner, Work, for_probe
from modelyard.core.contracts import LoadOptions, TensorRuntime, TextInterface, text_interfaces
from modelyard.core.errors import InvalidRequest, LoadError, ModelyardError, excerpt
from modelyard.core.signatures import Signature
from modelyard.core.tensors import Tensors
from modelyard.core.timing import HOOK_CLOCK
from modelyard.runtimes.python.declarations import VARIABLE
from modelyard.runtimes.python.files import HOOKS, SourceFile
from modelyard.runtimes.python.state_guard import Call, StateGuard
from modelyard.runtimes.python.user_code import UNNAMED_INPUT, UserCode, find_interpreter


def load_with_hooks(
    load_model: Callable[[], TensorRuntime], file: SourceFile, options: LoadOptions, joining: bool
) -> TensorRuntime:
    """The hooks load first, since a fault in them is found sooner than a model loads."""
    python = find_interpreter(options)
    options.progress(f"running {file.path.name}")
    start = partial(UserCode, file, python, options, HOOKS)
    with ExitStack() as on_failure:
        guard = StateGuard(start, file.declared.stateful)
        on_failure.callback(guard.code.close)
        model = load_model()
        on_failure.callback(model.close)
        runner = BatchRunner(model, options.max_batch_size, joining)
        runtime = HookedRuntime(runner, guard, file, options.warn)
        on_failure.pop_all()
    return runtime


class HookedRuntime:
    def __init__(
        self, runner: BatchRunner, guard: StateGuard, file: SourceFile, warn: Callable[[str], None]
    ) -> None:
        self._runner, self._guard, self._warn = runner, guard, warn
        self._call: Call = guard.call
        self._hooks = guard.code.functions
        self.unhooked = model = runner.runtime
        self.device = model.device
        self.language = getattr(model, "language", None)
        if self.language is not None:
            warn("Its hooks run for `predict` alone. Completions and scores pass them by.")
        self._wrapped = _wrapped_signatures(file, self._hooks, model.signatures)
        hints: Mapping[str, GraphHints] = getattr(model, "hints", {})
        self.signatures, self.hints = dict(model.signatures), dict(hints)
        for name in self._wrapped:
            seen = _seen_by_clients(model.signatures[name], self._hooks, hints.get(name))
            self.signatures[name] = file.declared.over(seen)
            if name in hints and (widths := hints[name].padded_widths):
                measure = partial(self._padded_widths, widths, name)
                self.hints[name] = replace(hints[name], padded_widths=measure)
        self.text = model.text if self._takes_encoded_text(model.text) else None
        if model.text and not self.text:
            warn(f"It takes no text: {file.path.name} declares other inputs than the model's.")

    def predict(self, signature: str, inputs: Tensors) -> Tensors:
        if signature not in self._wrapped:
            return self._runner.runtime.predict(signature, inputs)
        work = Work(self.unhooked.signatures[signature], self._preprocess(signature, inputs))
        warned = len(self._runner.warnings)
        (outputs,) = self._runner.run([work])
        for warning in self._runner.warnings[warned:]:
            self._warn(warning)
        if isinstance(outputs, InvalidRequest) and "preprocess" in self._hooks:
            raise InvalidRequest(f"After preprocess: {outputs}")
        if isinstance(outputs, ModelyardError):
            raise outputs
        if "postprocess" not in self._hooks:
            return outputs
        with HOOK_CLOCK.timing("postprocess"):
            return self._call("postprocess", outputs, UNNAMED_INPUT)

    @contextmanager
    def for_probe(self) -> Iterator[TensorRuntime]:
        with self._guard.for_probe() as call, for_probe(self.unhooked) as model:
            probed = copy(self)
            probed._call = call
            if model is not self.unhooked:
                probed._runner = BatchRunner(model, self._runner.max_batch_size, joining=False)
            yield probed

    def check_health(self) -> None:
        self._guard.code.check_health()
        if check := getattr(self.unhooked, "check_health", None):
            check()

    def close(self) -> None:
        self._guard.code.close()
        self.unhooked.close()

    def _preprocess(self, name: str, inputs: Tensors) -> Tensors:
        if "preprocess" not in self._hooks:
            return inputs
        signature = self.unhooked.signatures[name]
        unnamed = signature.inputs[0].name if len(signature.inputs) == 1 else UNNAMED_INPUT
        with HOOK_CLOCK.timing("preprocess"):
            inputs = self._call("preprocess", inputs, unnamed)
        try:
            return conform(inputs, signature)
        except InvalidRequest as error:
            raise InvalidRequest(f"After preprocess: {error}") from None

    def _padded_widths(
        self, widths: Callable[[Tensors], Mapping[str, Hashable]], name: str, inputs: Tensors
    ) -> Mapping[str, Hashable]:
        try:
            return widths(self._preprocess(name, inputs))
        except ModelyardError:
            return {}

    def _takes_encoded_text(self, text: TextInterface | None) -> bool:
        for interface in text_interfaces(text).values():
            for one in filter(None, (interface, interface.for_similarity)):
                ours, its = self.signatures[one.signature], self.unhooked.signatures[one.signature]
                if not ours.any_inputs and _names_and_dtypes(ours) != _names_and_dtypes(its):
                    return False
        return True


def _names_and_dtypes(signature: Signature) -> dict[str, str]:
    return {spec.name: spec.dtype for spec in signature.inputs}


def _seen_by_clients(
    signature: Signature, hooks: Sequence[str], hints: GraphHints | None
) -> Signature:
    """Hooks may mix rows, so the probe decides even where the model is known not to."""
    # The probe does not measure padding in a fixed batch.
    mixes = signature.rowwise is False or (hints and hints.padded_widths and signature.fixed_batch)
    seen = replace(signature, rowwise=False if mixes else None, fixed_batch=None, bucketed=False)
    if "preprocess" in hooks:
        seen = replace(seen, inputs=(), any_inputs=True)
    if "postprocess" in hooks:
        seen = replace(seen, outputs=(), any_outputs=True)
    return seen


def _wrapped_signatures(
    file: SourceFile, hooks: Sequence[str], signatures: Mapping[str, Signature]
) -> Sequence[str]:
    """All by default: a request that passed the hooks by would get a wrong answer in silence."""
    declared, where = file.declared, f"{VARIABLE} in {file.path.name}"
    choose = f'List those to wrap as "signatures". The model has: {", ".join(signatures)}.'
    for key, hook in zip(("inputs", "outputs"), HOOKS, strict=True):
        if getattr(declared, key) is None:
            continue
        if hook not in hooks:
            raise LoadError(f"{where} has {key}, but there is no {hook}", "Add one, or drop them.")
        if declared.signatures is None and len(signatures) > 1:
            raise LoadError(f"{where} does not say which signatures have these {key}", choose)
    for name in declared.signatures or ():
        if name not in signatures:
            raise LoadError(f"{where} names the unknown signature {excerpt(name)}", choose)
    return declared.signatures or list(signatures)
