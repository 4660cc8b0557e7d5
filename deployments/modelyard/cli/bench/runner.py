"""Runs one level of load after another, and keeps what they measured."""

import itertools
import math
import random
import resource
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import uvloop

from modelyard.cli.bench.levels import Level, Load, level_of
from modelyard.cli.bench.server_side import Reading
from modelyard.client.connection import Post
from modelyard.load import Run, Sender, at_rate, with_concurrency
from modelyard.load.effort import Effort, watching_effort
from modelyard.load.run import NOT_SENT
from modelyard.load.schedules import MOST_OPEN

_OTHER_FILES = 64


@dataclass
class Runner:
    new_sender: Callable[[], Sender]
    posts: Iterator[Post]
    """Endless, and shared by the levels, so that none repeats another's prompts."""
    read_server: Callable[[], Reading]
    on_level: Callable[[Level], None]
    seconds: float
    warmup_seconds: float
    requests: int | None = None
    """For each level, in place of `seconds`."""
    arrivals: random.Random | None = None
    levels: list[Level] = field(default_factory=list)

    def measure(self, load: Load) -> Level:
        """On Ctrl-C, what was answered so far is kept as a level too."""
        run, effort, most_open = Run(), Effort(), allow_connections()
        try:
            uvloop.run(self._send(load, run, effort, most_open))
        except KeyboardInterrupt:
            if run.latencies or run.failures:
                self.levels.append(level_of(load, run, effort))
                self.levels[-1].interrupted = True
            raise
        self.levels.append(level := level_of(load, run, effort))
        if run.unsent_for_room:
            level.error_causes[NOT_SENT] = f"{most_open:,} requests were waiting already."
        level.batch_size, level.replicas = self.read_server()
        self.on_level(level)
        return level

    async def _send(self, load: Load, run: Run, effort: Effort, most_open: int) -> None:
        async def spell(run: Run, seconds: float, count: int | None) -> None:
            if load.rate is not None:
                count = count or max(1, round(load.rate * seconds))
                args = load.rate, count, self.arrivals, most_open
                await at_rate(sender.send, self.posts, run, *args)
            else:
                posts, seconds = itertools.islice(self.posts, count), math.inf if count else seconds
                await with_concurrency(sender.send, posts, run, load.concurrency or 1, seconds)

        async with self.new_sender() as sender:
            # At the same load, since a new batch size may be compiled first.
            if self.warmup_seconds:
                await spell(Run(), self.warmup_seconds, None)
            with watching_effort(effort):
                await spell(run, self.seconds, self.requests)


def allow_connections() -> int:
    """How many may be open. The usual limit of 1,024 files would pass for the server's fault."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = min(max(soft, MOST_OPEN + _OTHER_FILES), hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return min(allowed - _OTHER_FILES, MOST_OPEN)
