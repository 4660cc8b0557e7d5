"""From each token's label to entities, as transformers' `simple` aggregation groups them."""

from collections.abc import Iterator, Sequence

from modelyard.checkpoints.bert.tokenizer import TextTokenizer
from modelyard.core.calls import Entity
from modelyard.core.tensors import Tensors

_OUTSIDE = "O"


def find_entities(
    tokenizer: TextTokenizer, labels: Sequence[str], texts: Sequence[str], outputs: Tensors
) -> list[list[Entity]]:
    found = []
    for text, ids, scores in zip(texts, outputs["label_ids"], outputs["scores"], strict=True):
        tokens = [
            (labels[ids[place]], float(scores[place]), *span)
            for place, span in enumerate(tokenizer.spans(text))
            if span
        ]
        found.append([one for one in _grouped(text, tokens) if one.label != _OUTSIDE])
    return found


def _grouped(text: str, tokens: list[tuple[str, float, int, int]]) -> Iterator[Entity]:
    """A token goes on with the one before if it is of the same kind, unless its label is `B-`."""
    kinds = [label[2:] if label.startswith(("B-", "I-")) else label for label, *_ in tokens]
    first = 0
    for after in range(1, len(tokens) + 1):
        if after == len(tokens) or kinds[after] != kinds[first] or tokens[after][0][:2] == "B-":
            labels, scores, starts, ends = zip(*tokens[first:after], strict=True)
            start, end = starts[0], ends[-1]
            name = labels[0].split("-", 1)[-1]
            yield Entity(name, sum(scores) / len(scores), start, end, text[start:end])
            first = after
