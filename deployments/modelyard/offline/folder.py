"""A job's files. After a kill at any moment they are a state from which it can go on.

summary-TASK-MODE-SHARD.json    the settings; written before the first chunk
tmp-TASK-SHARD/F-chunk00000     a chunk; it counts once its .COMPLETED marker exists
F                               the merged chunks, renamed into place
F.COMPLETED                     written last, but for the removal of the chunks
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self, get_args

from filelock import FileLock, Timeout

from modelyard.core.errors import ConfigError, ModelyardError, excerpt
from modelyard.offline.numerics import Numerics
from modelyard.offline.records import OutputRecord
from modelyard.offline.settings import Mode, Settings
from modelyard.offline.writers import FORMATS, MergeFunction, WriteFunction

PROGRESS_FORMAT = 1
ERRORS_LISTED = 5
_START_ANEW = "To start anew, choose another output folder or task."
_JOB_FILE = re.compile(
    rf"(summary-.+|tmp-.+|.+-({'|'.join(get_args(Mode))})\.({'|'.join(FORMATS)}))"
    r"-\d{5,}-of-\d{5,}(\.json|\.COMPLETED)?"
)


class WriteFailed(ModelyardError):
    """The output could not be written. The finished chunks are kept."""


@dataclass(frozen=True)
class Tally:
    records: int
    errors: int
    first_errors: list[str]

    @classmethod
    def of(cls, records: Sequence[OutputRecord]) -> Self:
        errors = [record["error"] for record in records if "error" in record]
        listed = ["{file}:{line}: {cause}".format(**error) for error in errors[:ERRORS_LISTED]]
        return cls(len(records), len(errors), listed)

    @classmethod
    def total(cls, parts: Sequence[Self]) -> Self:
        listed = [error for part in parts for error in part.first_errors][:ERRORS_LISTED]
        return cls(sum(p.records for p in parts), sum(p.errors for p in parts), listed)


class OutputFolder:
    def __init__(self, path: Path, settings: Settings) -> None:
        shard = f"{settings.shard_id:05}-of-{settings.num_shards:05}"
        job = f"{settings.task}-{settings.mode}"
        self.output = path / f"{job}.{settings.output_format}-{shard}"
        self.chunks = path / f"tmp-{settings.task}-{shard}"
        self._path = path
        self._job = job
        self._num_shards = settings.num_shards
        self._summary = path / f"summary-{job}-{shard}.json"
        self._lock = path / f".{settings.task}-{shard}.lock"
        self._identity: dict[str, Any] = {}
        self._recorded: dict[str, Any] = {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock when its holder dies."""
        lock = FileLock(self._lock)
        with _writing(self._path):
            self._path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise ConfigError(f"Another job is running this shard in {self._path}.") from None
        try:
            yield
        finally:
            lock.release()

    def adopt(self, identity: dict[str, Any]) -> None:
        """Refuse the files that are here unless a job with this identity wrote them."""
        self._identity = identity
        self._refuse_other_sharding()
        if not self._summary.exists():
            for path in (self.output, _marker(self.output), *self._chunk_files()):
                if path.exists():
                    raise ConfigError(
                        f"{path} exists, but {self._summary.name} does not, so nothing says what "
                        f"wrote it. {_START_ANEW}"
                    )
            return
        self._recorded = self._read_summary()
        # The release is only recorded: `format_version` says whether another can go on.
        recorded = self._recorded["job"] | {"modelyard": identity["modelyard"]}
        if changes := list(_changes(recorded, identity)):
            lines = "".join(f"\n  {change}" for change in changes)
            raise ConfigError(f"{self._path} holds a job that differs:{lines}\n{_START_ANEW}")

    def was_started_without(self, key: str) -> bool:
        """Whether there is a job here whose identity lacks that key."""
        return self._summary.exists() and key not in self._read_summary()["job"]

    def merged(self) -> Tally | None:
        """The result of an earlier run that merged its chunks."""
        if _marker(self.output).exists() and self.output.exists() and "result" in self._recorded:
            return Tally(**self._recorded["result"])
        return None

    def finished_chunk(self, number: int) -> Tally | None:
        """None also for a chunk that has since been removed or cut short."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            marker = json.loads(_marker(self._chunk(number)).read_bytes())
            if self._chunk(number).stat().st_size == marker["bytes"]:
                return Tally(**marker["result"])
        return None

    def chunk_numerics(self, number: int) -> Numerics:
        """Of a finished chunk. Empty where its release recorded none."""
        return dict(json.loads(_marker(self._chunk(number)).read_bytes()).get("numerics", {}))

    def merged_numerics(self) -> list[dict[str, Any]]:
        return list(self._recorded.get("numerics", ()))

    def reopen(self) -> None:
        with _writing(self._path):
            _marker(self.output).unlink(missing_ok=True)

    def write_chunk(
        self,
        number: int,
        records: Sequence[OutputRecord],
        tally: Tally,
        write: WriteFunction,
        numerics: Numerics | None = None,
    ) -> None:
        if not self._recorded:
            self._write_summary()
        path = self._chunk(number)
        with self._replacing(path) as partial:
            write(partial, records)
        with self._replacing(_marker(path)) as partial:
            marker = {"bytes": path.stat().st_size, "result": asdict(tally)}
            partial.write_text(json.dumps(marker | {"numerics": numerics or {}}))

    def finish(
        self,
        chunks: int,
        tally: Tally,
        merge: MergeFunction | None,
        numerics: Sequence[dict[str, Any]] = (),
    ) -> None:
        self._write_summary(result=asdict(tally), numerics=list(numerics))
        if merge is not None:
            with self._replacing(self.output) as partial:
                merge([self._chunk(number) for number in range(chunks)], partial)
        with self._replacing(_marker(self.output)) as partial:
            partial.write_bytes(b"")

    def remove_chunks(self) -> None:
        with _writing(self.chunks):
            for path in self._chunk_files():
                path.unlink()
        with suppress(OSError):  # another mode's chunks may be in it
            self.chunks.rmdir()

    def _chunk(self, number: int) -> Path:
        return self.chunks / f"{self.output.name}-chunk{number:05}"

    def _chunk_files(self) -> list[Path]:
        return sorted(self.chunks.glob(f"{self.output.name}-chunk*"))

    def _refuse_other_sharding(self) -> None:
        pattern = re.compile(rf"summary-{re.escape(self._job)}-\d+-of-(\d+)\.json")
        for path in self._path.iterdir():
            if (match := pattern.fullmatch(path.name)) and int(match[1]) != self._num_shards:
                raise ConfigError(
                    f"{self._path} holds a job that differs:\n"
                    f"  num_shards: was {int(match[1])}, is now {self._num_shards}\n{_START_ANEW}"
                )

    def _read_summary(self) -> dict[str, Any]:
        try:
            summary: dict[str, Any] = json.loads(self._summary.read_bytes())
            version = summary["format_version"]
            if version == PROGRESS_FORMAT and isinstance(summary["job"], dict):
                return summary
        except (OSError, ValueError, KeyError, TypeError):
            raise ConfigError(f"{self._summary} cannot be read. {_START_ANEW}") from None
        raise ConfigError(
            f"{self._summary} has format version {excerpt(version)}, and this Modelyard reads "
            f"version {PROGRESS_FORMAT}. {_START_ANEW}"
        )

    def _write_summary(self, **more: object) -> None:
        self._recorded = {"format_version": PROGRESS_FORMAT, "job": self._identity, **more}
        with self._replacing(self._summary) as partial:
            partial.write_text(json.dumps(self._recorded, indent=2) + "\n")

    @contextmanager
    def _replacing(self, path: Path) -> Iterator[Path]:
        """Gives a path to write. It becomes `path` only when all of it is on the disk."""
        partial = self.chunks / "partial"
        with _writing(path):
            self.chunks.mkdir(exist_ok=True)
            partial.unlink(missing_ok=True)
            try:
                yield partial
                _sync(partial)
                partial.replace(path)
                _sync(path.parent)
            finally:
                partial.unlink(missing_ok=True)


def is_job_file(name: str) -> bool:
    """Whether some job gives this name to a file or folder in its output folder."""
    return _JOB_FILE.fullmatch(name) is not None


def _marker(path: Path) -> Path:
    return path.with_name(f"{path.name}.COMPLETED")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteFailed(
            f"Could not write {path}: {error.strerror or error}. "
            "Once that is mended, the same command goes on from the last finished chunk."
        ) from error


def _changes(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in {**old, **new}:
        was, now = old.get(key), new.get(key)
        if isinstance(was, dict) and isinstance(now, dict):
            yield from _changes(was, now, f"{prefix}{key} ")
        elif was != now:
            yield f"{prefix}{key}: was {excerpt(was, 200)}, is now {excerpt(now, 200)}"
