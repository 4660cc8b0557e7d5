"""A loaded tensor runtime, and what each kind of call means to it."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from modelyard.batching.inputs import conform, find_signature, refusal
from modelyard.batching.runner import BatchRunner, Work
from modelyard.config.schema import ModelConfig
from modelyard.core.calls import (
    SOLE_INPUT,
    Call,
    ClassifyCall,
    EmbedCall,
    InvokeCall,
    PredictCall,
    Prediction,
    RerankCall,
    SimilarityCall,
    TagCall,
    TextCall,
)
from modelyard.core.contracts import Encode, TensorRuntime, TextInterface, TextTask, text_interfaces
from modelyard.core.errors import InferenceFailed, InvalidRequest, excerpt
from modelyard.core.images import is_image
from modelyard.core.signatures import Signature
from modelyard.core.tensors import STRING, Tensors, pack_all, unpack_all
from modelyard.hosting.answer_size import check_answer_size, expected_bytes
from modelyard.hosting.clients import conventions_of
from modelyard.hosting.invocations import as_prediction
from modelyard.hosting.text_answers import check_dimensions, text_answer, text_rows
from modelyard.hosting.turns import Speed

_TASKS: dict[type, TextTask] = {ClassifyCall: "classify", RerankCall: "rerank", TagCall: "tag"}


@dataclass(frozen=True)
class Plan:
    """A checked call: what to run, and how to make its answer from the outputs."""

    runner: BatchRunner
    work: Work
    finish: Callable[[Tensors], object]
    text_output: str | None = None
    """Set where the rows are several texts that the graph might let affect each other."""

    def parts(self) -> Iterator[Work]:
        """How it runs if its rows are not known to be independent: texts singly, tensors whole."""
        if not self.text_output:
            return iter([self.work])
        return (self.work.cut(row, row + 1) for row in range(self.work.rows))

    def join(self, outputs: Sequence[Tensors]) -> Tensors:
        """Those of its `parts`."""
        if not (name := self.text_output):
            return outputs[0]
        return {name: np.concatenate([text_rows(part, name) for part in outputs])}


def _check_outputs(call: PredictCall, known: Collection[str], signature: Signature) -> None:
    if unknown := [name for name in call.outputs if name not in known]:
        gave = f". The code gave: {', '.join(known)}" if signature.any_outputs else ""
        raise refusal(f"There is no output {excerpt(unknown[0])}{gave}", signature)


class TensorModel:
    def __init__(self, name: str, version: int, config: ModelConfig, runtime: TensorRuntime):
        self._name = name
        self._version = version
        self._runtime = runtime
        self._texts = text_interfaces(runtime.text)
        self._conventions = conventions_of(runtime)
        self.runner = BatchRunner(runtime, config.batch_size, config.batching)
        self.speeds: dict[str, Speed] = defaultdict(Speed)
        """By signature."""

    @property
    def text_tasks(self) -> list[str]:
        return list(self._texts)

    @property
    def uses(self) -> str:
        tasks = " and ".join(self._texts)
        return f"It can {tasks} text, and predict." if tasks else "It can only predict."

    def may_decode(self, call: Call) -> bool:
        """Whether planning the call may decode images, which is slow however small they are."""
        if not (self._conventions.images.inputs and isinstance(call, PredictCall)):
            return False
        return any(tensor.dtype == STRING for tensor in call.inputs.values())

    def decoding_bytes(self, call: Call) -> int:
        """The memory that its images will need, by their headers. Any thread may ask."""
        assert isinstance(call, PredictCall)
        call, signature = self.resolved(call)
        return self._conventions.images.measure(signature, unpack_all(call.inputs))

    def plan(self, call: Call, max_answer_bytes: float = math.inf) -> Plan:
        """Check a call without running it. Any thread may do so."""
        assert isinstance(call, PredictCall | TextCall)
        if isinstance(call, TextCall):
            plan = self._plan_text(call, max_answer_bytes)
        else:
            plan = self._plan_predict(call, max_answer_bytes)
        if call.repeated and plan.work.signature.stateful:
            raise InferenceFailed(
                f"A replica of {self._name!r} died with this request. The model is stateful, and "
                "the request may have run, so it was not run again."
            )
        return plan

    def resolved(self, call: PredictCall) -> tuple[PredictCall, Signature]:
        """As a plain prediction, with its signature. Any thread may ask."""
        if isinstance(call, InvokeCall):
            call = as_prediction(call, self._runtime.signatures, self._conventions)
        return call, find_signature(self._runtime.signatures, call.signature)

    def _with_pixels(self, inputs: Tensors, signature: Signature) -> Tensors:
        if not any(tensor.dtype == object for tensor in inputs.values()):
            return inputs
        inputs = self._conventions.images.decode(signature, inputs)
        for spec in signature.inputs:
            tensor = inputs.get(spec.name, inputs.get(SOLE_INPUT))
            takes_numbers = spec.dtype != STRING
            if takes_numbers and tensor is not None and any(map(is_image, tensor.flat[:1])):
                why = self._conventions.why_no_images
                if self._conventions.images.inputs:
                    why = "Only other inputs take images, and image.input chooses which."
                raise refusal(f"Input {spec.name!r} takes numbers, got an image. {why}", signature)
        return inputs

    def _plan_predict(self, call: PredictCall, max_answer_bytes: float) -> Plan:
        call, signature = self.resolved(call)
        if not signature.any_outputs:
            _check_outputs(call, [spec.name for spec in signature.outputs], signature)
        inputs = conform(
            self._with_pixels(unpack_all(call.inputs), signature),
            signature,
            ignore_unknown=call.ignore_unknown_inputs,
            exact_dtypes=call.exact_dtypes,
        )
        work = Work(signature, inputs)
        if work.rows > 1:
            check_answer_size(expected_bytes(call, work.rows, signature), max_answer_bytes)

        def finish(outputs: Tensors) -> Prediction:
            _check_outputs(call, outputs, signature)
            wanted = {name: outputs[name] for name in call.outputs or outputs}
            check_answer_size(sum(tensor.nbytes for tensor in wanted.values()), max_answer_bytes)
            return Prediction(pack_all(wanted), signature.name, self._version)

        return Plan(self.runner, work, finish)

    def _plan_text(self, call: TextCall, max_answer_bytes: float) -> Plan:
        text = self._interface_for(call)
        if isinstance(call, SimilarityCall) and text.task == "rerank":
            call = RerankCall(call.texts[:-1], call.truncate, call.texts[-1])
        signature = self._runtime.signatures[text.signature]
        if call.rows > 1 and not isinstance(call, SimilarityCall):
            check_answer_size(expected_bytes(call, call.rows, signature, text), max_answer_bytes)
        if isinstance(call, EmbedCall) and call.dimensions:
            shape = next((one.shape for one in signature.outputs if one.name == text.output), None)
            check_dimensions(call.dimensions, shape[1] if shape and len(shape) == 2 else None)
        inputs, tokens = self._encode_for(call, text)(call.texts, call.truncate)
        work = Work(signature, inputs)
        may_mix = work.rows == call.rows > 1 and not (signature.rowwise or signature.stateful)
        finish = partial(text_answer, call, text, tokens, self._version)
        return Plan(self.runner, work, finish, text.output if may_mix else None)

    def _interface_for(self, call: TextCall) -> TextInterface:
        task = _TASKS.get(type(call), "embed")
        if (text := self._texts.get(task)) is None:
            needs = " That takes a cross-encoder with one output." if task == "rerank" else ""
            raise InvalidRequest(f"Model {self._name!r} does not {task} text.{needs} {self.uses}")
        if not isinstance(call, SimilarityCall):
            return text
        if text.why_no_similarity:
            raise InvalidRequest(
                f"Model {self._name!r} gives no similarities. {text.why_no_similarity}"
            )
        return text.for_similarity or text

    def _encode_for(self, call: TextCall, text: TextInterface) -> Encode:
        if isinstance(call, RerankCall) and text.pair_with:
            return text.pair_with(call.query, call.max_tokens_per_doc)
        if not isinstance(call, EmbedCall) or call.prompt_name is None:
            return text.encode
        if call.prompt_name not in text.prompts:
            raise InvalidRequest(
                f"prompt_name: model {self._name!r} has no prompt {excerpt(call.prompt_name)}. "
                f"Its prompts are: {', '.join(text.prompts) or 'none'}."
            )
        return text.prompts[call.prompt_name]
