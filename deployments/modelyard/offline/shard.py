"""One job's share of the input, cut into chunks. It is streamed, and never held whole."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

from modelyard.core.errors import ConfigError
from modelyard.offline.inputs import InputFile, Record
from modelyard.offline.records import chosen_fields
from modelyard.offline.settings import Settings


class Item(NamedTuple):
    position: tuple[int, int]
    """Which file, and which of its records. No shard or chunk size changes it."""
    record: Record


class ChunkOutline(NamedTuple):
    records: int
    checksum: int


@dataclass(frozen=True)
class Shard:
    """As in t5x: whole files where each shard can have one, and otherwise every nth record."""

    all_files: Sequence[InputFile]
    settings: Settings
    chunk_size: int

    @property
    def _by_file(self) -> bool:
        return len(self.all_files) >= self.settings.num_shards

    @property
    def files(self) -> dict[int, InputFile]:
        numbered = list(enumerate(self.all_files))
        share = slice(self.settings.shard_id, None, self.settings.num_shards)
        return dict(numbered[share] if self._by_file else numbered)

    def chunks(self) -> Iterator[list[Item]]:
        items: Iterator[Item] = (
            Item((number, index), record)
            for number, file in self.files.items()
            for index, record in enumerate(file.records())
        )
        if not self._by_file:
            items = islice(items, self.settings.shard_id, None, self.settings.num_shards)
        while chunk := list(islice(items, self.chunk_size)):
            yield chunk

    def survey(self) -> list[ChunkOutline]:
        """A first reading, which finds an unreadable file before any model is loaded."""
        outlines, unseen = [], set(self.settings.input_fields)
        for chunk in self.chunks():
            outlines.append(_outline(chunk))
            for _, record in chunk if unseen else ():
                unseen -= chosen_fields(record, self.settings).keys()
        if unseen and outlines:
            raise ConfigError(f"input_fields: no record has {', '.join(map(repr, sorted(unseen)))}")
        return outlines


class ChunkReader:
    """Gives the pending chunks in any order, and is quick when that is nearly their own."""

    def __init__(self, shard: Shard, pending: dict[int, ChunkOutline]) -> None:
        self._shard = shard
        self._pending = pending
        self._held: dict[int, list[Item]] = {}
        self._taken: set[int] = set()
        self._rewind()

    def take(self, number: int) -> list[Item]:
        if number not in self._held and number < self._upcoming:
            self._rewind()
        self._taken.discard(number)
        while number not in self._held and self._advance():
            pass
        self._taken.add(number)
        chunk = self._held.pop(number, [])
        if _outline(chunk) != self._pending[number]:
            raise ConfigError("The input changed while the job was reading it.")
        return chunk

    def read_ahead(self) -> None:
        while not self._held and self._advance():
            pass

    def _rewind(self) -> None:
        self._chunks = zip(count(), self._shard.chunks())
        self._upcoming = 0

    def _advance(self) -> bool:
        for number, chunk in islice(self._chunks, 1):
            self._upcoming = number + 1
            if number in self._pending and number not in self._taken:
                self._held[number] = chunk
            return True
        return False


def _outline(chunk: list[Item]) -> ChunkOutline:
    content = repr([record.fields for _, record in chunk])
    return ChunkOutline(len(chunk), zlib.crc32(content.encode()))
