"""Gives each sequence the pages for its tokens, shared wherever their contents are the same."""

from collections import abc
from itertools import takewhile

from modelyard.generation.contract import Sequence
from modelyard.generation.pages import PAGE, PagePool, pages_for, prefix_keys, source_keys


class PageTables:
    def __init__(self, pool: PagePool) -> None:
        self.pool = pool
        self.copies: list[tuple[int, int]] = []
        """From which page to which, before the next step."""

    def open(self, sequences: abc.Sequence[Sequence], headroom: int = 0) -> bool:
        """Take pages for all their tokens so far, if that leaves `headroom` pages available."""
        for opened, sequence in enumerate(sequences):
            source, own = _source_keys(sequence), _own_keys(sequence)
            if self.pool.cost([*source, *own]) + headroom > self.pool.available:
                self.close(sequences[:opened])
                return False
            pages = self.pool.take([*source, *own])
            sequence.source_pages, sequence.pages = pages[: len(source)], pages[len(source) :]
        return True

    def close(self, sequences: abc.Iterable[Sequence]) -> None:
        for sequence in sequences:
            self.pool.release(sequence.source_pages + sequence.pages)
            sequence.source_pages, sequence.pages, sequence.computed = (), (), 0

    def fork(self, parents: abc.Iterable[Sequence], children: abc.Iterable[Sequence]) -> None:
        """Each child has a copy of some parent's tables. The parents end."""
        for child in children:
            self.pool.retain(child.source_pages + child.pages)
        self.close(parents)

    def grow(self, sequence: Sequence) -> bool:
        """Give its last token a page that no other sequence reads. False if there is none."""
        last = (sequence.length - 1) // PAGE
        shared = sequence.pages[last:]
        if shared and self.pool.references(shared[0]) == 1:
            return True
        if not self.pool.available:
            return False
        sequence.pages = sequence.pages[:last] + self.pool.take([None])
        if shared:
            self.copies.append((shared[0], sequence.pages[last]))
            self.pool.release(shared)
        return True

    def cached_tokens(self, sequence: Sequence) -> int:
        """How many of its prompt's tokens are computed already."""
        if sequence.source:
            return len(sequence.source) * (sequence.source_pages[0] in self.pool.filled)
        found = PAGE * len([*takewhile(self.pool.filled.__contains__, sequence.pages)])
        return min(found, len(sequence.prompt))

    def skip_cached(self, sequence: Sequence) -> None:
        filled = self.pool.filled
        while not sequence.computed % PAGE and sequence.pages[sequence.computed // PAGE] in filled:
            sequence.computed += PAGE

    def record_prefill(self, sequence: Sequence, stop: int) -> None:
        self.pool.filled.update(sequence.pages[sequence.computed // PAGE : stop // PAGE])

    def claim_source(self, sequence: Sequence) -> bool:
        """Whether its source is yet to be encoded, which the caller then must have done."""
        if not sequence.source_pages or sequence.source_pages[0] in self.pool.filled:
            return False
        self.pool.filled.update(sequence.source_pages)
        return True


def _source_keys(sequence: Sequence) -> abc.Sequence[bytes | None]:
    if (scope := sequence.request.cache_scope) is None or not sequence.source:
        return [None] * pages_for(len(sequence.source))
    return source_keys(scope, sequence.source)


def _own_keys(sequence: Sequence) -> list[bytes | None]:
    """Only a prompt's pages are shared, since decoding may round their last bits otherwise.

    The last token is always fed, for its logits. So is each one before a scored token.
    """
    scope, keys = sequence.request.cache_scope, list[bytes | None]()
    if scope is not None and not sequence.source:
        stop = len(sequence.prompt) if sequence.scored_from is None else sequence.scored_from
        keys += prefix_keys(scope, sequence.prompt[: stop - 1])
    return keys + [None] * (pages_for(sequence.length) - len(keys))
