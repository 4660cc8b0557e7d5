"""How a classifier's text becomes tokens, and tokens become windows. Training shares this."""

import re
from collections.abc import Callable

# A word with any apostrophes inside it, or one other visible character.
_WORD_OR_MARK = re.compile(r"\w+(?:'\w+)*|[^\w\s]")


def split_words(text: str) -> list[str]:
    # Phones type a curly apostrophe.
    return _WORD_OR_MARK.findall(text.replace("’", "'"))


TOKENIZERS: dict[str, Callable[[str], list[str]]] = {
    "words": split_words,
    "whitespace": str.split,
    "characters": list,
}


def window_starts(tokens: int, length: int) -> list[int]:
    """Where the windows that cover a text begin. Each overlaps the one before by at least half."""
    last = max(tokens - length, 0)
    return [*range(0, last, max(length // 2, 1)), last]
