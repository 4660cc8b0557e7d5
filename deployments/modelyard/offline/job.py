"""An offline job from start to end: check, resume, run what is pending, merge."""

import logging
import os
import sys
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from modelyard.core.errors import ConfigError, InvalidRequest
from modelyard.offline.folder import OutputFolder, Tally
from modelyard.offline.inputs import open_inputs
from modelyard.offline.model import ChosenModel, choose_model, with_model_defaults
from modelyard.offline.numerics import Numerics, group_chunks, mixing_warnings
from modelyard.offline.progress import ProgressBar
from modelyard.offline.settings import Mode, Settings
from modelyard.offline.shard import ChunkOutline, ChunkReader, Shard
from modelyard.offline.worker import ChunkResult, Worker
from modelyard.offline.writers import FORMATS, MergeFunction, WriteFunction
from modelyard.sources.uri import is_local, redact

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Summary:
    output: Path
    """The merged file, or the folder of chunks if they were not merged."""
    records: int
    errors: int
    first_errors: list[str]
    resumed: int
    """How many of the records an earlier run had finished."""
    startup_seconds: float
    """Reading the input once, starting Ray and loading the model."""
    seconds: float
    """Running, writing and merging the chunks."""
    warnings: list[str] = field(default_factory=list)
    """What a reader of the output should know, such as that its chunks were rounded differently."""


def infer(
    model: str,
    mode: Mode,
    inputs: PathLike | Sequence[PathLike],
    output_dir: PathLike,
    *,
    config: PathLike | None = None,
    write_fn: WriteFunction | None = None,
    merge_fn: MergeFunction | None = None,
    progress: bool = False,
    **options: Any,
) -> Summary:
    """Run a model of the config over files, or finish a run that was cut short.

    `options` are those of `modelyard infer`: the fields of `Settings`. A bad record is counted in
    the summary. Whatever ends the job raises a `ModelyardError`.
    """
    started = time.perf_counter()
    settings = Settings.parse({"mode": mode, **options})
    if not is_local(os.fspath(output_dir)):
        raise ConfigError("output_dir: should be a folder on this machine, or mounted on it")
    chosen = choose_model(model, None if config is None else Path(config), settings)
    settings = with_model_defaults(settings, chosen.config)
    patterns = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    files = open_inputs(
        [os.fspath(pattern) for pattern in patterns],
        required_keys=settings.required_keys,
        text_key=settings.inputs_key[0],
        format=settings.format,
        encoding=settings.encoding,
        delimiter=settings.delimiter,
    )
    shard = Shard(files, settings, chosen.config.batch_size * settings.checkpoint_period)
    folder = OutputFolder(Path(output_dir).expanduser(), settings)
    write, merge = FORMATS[settings.output_format]
    job = _Job(chosen, shard, folder, write_fn or write, merge_fn or merge, progress, started)
    with folder.locked():
        return job.run()


@dataclass
class _Job:
    model: ChosenModel
    shard: Shard
    folder: OutputFolder
    write: WriteFunction
    merge: MergeFunction
    shown: bool
    started: float
    startup_seconds: float = 0
    seconds: float = 0
    release: str = field(default_factory=lambda: version("modelyard"))
    numerics: dict[int, Numerics] = field(default_factory=dict)
    """Of each finished chunk."""

    def run(self) -> Summary:
        folder = self.folder
        if self._may_use_head and folder.was_started_without("uses_head"):
            self.model = replace(self.model, ignores_head=True)
        folder.adopt(self._identity())
        if total := folder.merged():
            folder.remove_chunks()
            self._check_strictly(total)
            return self._summary(folder.output, total, resumed=total.records)

        self._say("reading the input")
        outlines = dict(enumerate(self.shard.survey()))
        tallies = {n: tally for n in outlines if (tally := folder.finished_chunk(n))}
        self.numerics = {number: folder.chunk_numerics(number) for number in tallies}
        earlier = Tally.total(list(tallies.values()))
        self._check_strictly(earlier)
        merging = self.shard.settings.merge
        folder.reopen()
        if pending := {n: outline for n, outline in outlines.items() if n not in tallies}:
            tallies |= self._run_pending(pending, earlier.records)

        total = Tally.total([tallies[number] for number in outlines])
        before_merge = self._elapsed()
        folder.finish(
            len(outlines), total, self.merge if merging else None, group_chunks(self.numerics)
        )
        if merging:
            folder.remove_chunks()
        self.seconds += self._elapsed() - before_merge
        return self._summary(folder.output if merging else folder.chunks, total, earlier.records)

    def _run_pending(self, pending: dict[int, ChunkOutline], resumed: int) -> dict[int, Tally]:
        total = resumed + sum(outline.records for outline in pending.values())
        self._say(f"loading {self.model.name} for {total - resumed:,} of {total:,} records")
        tallies: dict[int, Tally] = {}
        written = 0
        with (
            closing(ProgressBar(total, resumed, self.shown)) as bar,
            closing(self._results(pending, bar.show)) as results,
        ):
            for result in results:
                if not tallies:
                    self.startup_seconds = self._elapsed() - result.seconds
                tally = tallies[result.number] = Tally.of(result.records)
                self._check_strictly(tally)
                numerics = self._note_numerics(result)
                self.folder.write_chunk(result.number, result.records, tally, self.write, numerics)
                written += tally.records
                bar.show(written)
                self.seconds = self._elapsed() - self.startup_seconds
        return tallies

    def _note_numerics(self, result: ChunkResult) -> Numerics:
        """Warns at once, while little is lost by starting anew."""
        numerics = {"modelyard": self.release, **result.numerics}
        is_new = numerics not in self.numerics.values()
        self.numerics[result.number] = numerics
        if is_new:
            for warning in mixing_warnings(group_chunks(self.numerics)):
                logger.warning("%s", warning)
        return numerics

    def _results(
        self, pending: dict[int, ChunkOutline], show_done: Callable[[int], None]
    ) -> Generator[ChunkResult, None, None]:
        settings = self.shard.settings
        if settings.workers == 0:
            yield from _run_here(self.model, self.shard, pending, show_done)
            return
        if settings.ray_address == "local":
            # Read when Ray is imported. Under `uv run` it would copy the working folder, and
            # build a second environment there.
            os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
        from modelyard.offline.pool import run_on_ray

        yield from run_on_ray(self.model, self.shard, pending, show_done)

    @property
    def _may_use_head(self) -> bool:
        """In the first release such a job wrote vectors, and one that it began must go on so."""
        settings, is_encoder = self.shard.settings, self.model.config.runtime.usually_embeds
        predicts = settings.mode == "predict" and not settings.signature
        return is_encoder and predicts and not self.model.ignores_head

    def _identity(self) -> dict[str, Any]:
        """Everything that decides the output's bytes. Only the release may differ on resuming."""
        # The first release read no image settings, so a job that it began recorded none.
        takes_images = not self.folder.was_started_without("takes_images")
        return {
            "modelyard": self.release,
            "model": self.model.identity(self._say, takes_images),
            **({"takes_images": True} if takes_images else {}),
            "input": {
                f"{number + 1} of {len(self.shard.all_files)}, {redact(file.path)}": (
                    file.fingerprint()
                )
                for number, file in self.shard.files.items()
            },
            **self.shard.settings.affecting_output(),
            **({"uses_head": True} if self._may_use_head else {}),
            "batch_size": self.model.config.batch_size,
            "write_fn": _name_of(self.write),
        }

    def _check_strictly(self, tally: Tally) -> None:
        if self.shard.settings.strict and tally.errors:
            raise InvalidRequest(f"Stopped at a bad record. {tally.first_errors[0]}")

    def _summary(self, output: Path, total: Tally, resumed: int) -> Summary:
        times = self.startup_seconds, self.seconds
        warnings = mixing_warnings(self.folder.merged_numerics())
        return Summary(
            output, total.records, total.errors, total.first_errors, resumed, *times, warnings
        )

    def _elapsed(self) -> float:
        return time.perf_counter() - self.started

    def _say(self, activity: str) -> None:
        if self.shown:
            print(activity, file=sys.stderr)


def _run_here(
    model: ChosenModel,
    shard: Shard,
    pending: dict[int, ChunkOutline],
    show_done: Callable[[int], None],
) -> Generator[ChunkResult, None, None]:
    reader, done = ChunkReader(shard, pending), 0

    def advance(records: int) -> None:
        nonlocal done
        done += records
        show_done(done)

    with closing(Worker(model, shard.settings, gpu=bool(model.config.gpus))) as worker:
        for number in pending:
            yield worker.run(number, reader.take(number), advance)


def _name_of(function: Callable[..., None]) -> str:
    return getattr(function, "__name__", type(function).__name__)
