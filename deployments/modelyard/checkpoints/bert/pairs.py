"""A query and its documents to rows of token ids, as transformers would tokenise each pair."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from modelyard.checkpoints.bert.tokenizer import TextTokenizer
from modelyard.core.errors import InvalidRequest
from modelyard.core.tensors import Tensors

# Whatever their tokenizer.json says, transformers' classes of these names give a model no types.
_WITHOUT_TYPES = ("DistilBert", "PreTrainedTokenizer", "Roberta", "TokenizersBackend", "XLMRoberta")


class PairTokenizer:
    """The query is tokenised once, however many documents there are. Any thread may use it."""

    def __init__(self, texts: TextTokenizer) -> None:
        self._texts = texts
        sample = texts.sample_pair()
        first, second = (
            [place for place, owner in enumerate(sample.sequence_ids) if owner == number]
            for number in range(2)
        )
        self._opening = sample.ids[: first[0]]
        self._middle = sample.ids[first[-1] + 1 : second[0]]
        self._closing = sample.ids[second[-1] + 1 :]
        self._added = len(self._opening + self._middle + self._closing)
        self._added_of_type_0 = None
        """None where every token has that type."""
        if 1 in sample.type_ids and _gives_types(texts.settings):
            self._added_of_type_0 = sample.type_ids.index(1) - len(first)

    def encode(
        self, query: str, max_tokens_per_doc: int | None, documents: Sequence[str], truncate: bool
    ) -> tuple[Tensors, int]:
        texts = self._texts
        room = texts.max_tokens - self._added
        ((asked, is_query_whole),) = texts.bare_tokens([texts.prompt + query])
        ids = np.zeros((len(documents), texts.max_tokens), np.int32)
        lengths, first_lengths = np.zeros((2, len(documents)), np.int32)
        for index, (tokens, is_whole) in enumerate(texts.bare_tokens(documents)):
            tokens = texts.keep(tokens, max_tokens_per_doc or len(tokens))
            is_whole &= is_query_whole
            if not truncate and (len(asked) + len(tokens) > room or not is_whole):
                raise self._too_long(index, len(asked) + len(tokens) + self._added, is_whole)
            first, second = map(texts.keep, (asked, tokens), _shares(len(asked), len(tokens), room))
            row = [*self._opening, *first, *self._middle, *second, *self._closing]
            ids[index, : len(row)] = row
            lengths[index] = first_lengths[index] = len(row)
            if self._added_of_type_0 is not None:
                first_lengths[index] = len(first) + self._added_of_type_0
        inputs = {"input_ids": ids, "lengths": lengths, "first_lengths": first_lengths}
        return inputs, int(lengths.sum())

    def _too_long(self, index: int, count: int, is_whole: bool) -> InvalidRequest:
        size = f"{count} tokens" if is_whole else "too many characters to read"
        return InvalidRequest(
            f"the query and document {index} have {size}, and the model takes at most "
            f"{self._texts.max_tokens} tokens; shorten them, or set truncate"
        )


def _shares(first: int, second: int, room: int) -> tuple[int, int]:
    """transformers' `longest_first`: the shorter text is cut only if it needs over half."""
    shorter = min(first, second, room // 2)
    return (room - shorter, shorter) if first > second else (shorter, room - shorter)


def _gives_types(settings: dict[str, Any]) -> bool:
    if names := settings.get("model_input_names"):
        return "token_type_ids" in names
    return not (settings.get("tokenizer_class") or "").startswith(_WITHOUT_TYPES)
