"""An encoder's inputs, when a request gives them as tensors: strings, or rows of token ids."""

from collections.abc import Callable

import numpy as np

from modelyard.core.errors import InvalidRequest, excerpt
from modelyard.core.tensors import Tensor, Tensors


def encode_strings(encode: Callable[..., tuple[Tensors, int]], strings: Tensor) -> Tensors:
    """`encode` is a `TextTokenizer`'s."""
    if strings.ndim != 1:
        raise InvalidRequest(f"text: expected shape [?], got {list(strings.shape)}")
    texts = []
    for item in strings:
        try:
            texts.append(item.decode())
        except UnicodeDecodeError:
            raise InvalidRequest(f"text: expected UTF-8, got {excerpt(item)}") from None
    return encode(texts, False, whole_request=False)[0]


def check_tokens(inputs: Tensors, width: int, vocabulary: int) -> None:
    """A framework may clamp or wrap an index that is out of range, and give a wrong vector."""
    ids, lengths = inputs["input_ids"], inputs["lengths"]
    if ids.ndim != 2 or ids.shape[1] != width:
        raise InvalidRequest(f"input_ids: expected shape [?, {width}], got {list(ids.shape)}")
    if lengths.shape != ids.shape[:1]:
        raise InvalidRequest(f"lengths: expected shape [{len(ids)}], got {list(lengths.shape)}")
    if (wrong := lengths[(lengths < 1) | (lengths > width)]).size:
        raise InvalidRequest(f"lengths: expected 1 to {width}, got {wrong[0]}")
    is_used = np.arange(width) < lengths[:, None]
    if (wrong := ids[is_used & ((ids < 0) | (ids >= vocabulary))]).size:
        raise InvalidRequest(f"input_ids: expected 0 to {vocabulary - 1}, got {wrong[0]}")
    first = inputs.get("first_lengths", lengths)
    if first.shape != lengths.shape or ((first < 0) | (first > lengths)).any():
        raise InvalidRequest("first_lengths: expected one for each row, from 0 to its length")
