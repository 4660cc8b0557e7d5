"""Who holds which slot, and who is next. It owns no tensors and no lock."""

import heapq
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

from modelyard.core.contracts import Sink
from modelyard.generation.beams import BeamSearch
from modelyard.generation.completion import Completion
from modelyard.generation.contract import Occupant


@dataclass(eq=False, slots=True)
class Job:
    occupant: Occupant
    completion: Completion
    sink: Sink
    search: BeamSearch | None = None
    slots: list[int] = field(default_factory=list)
    """One for each beam."""
    submission: object = None
    """Shared by the jobs that were added together."""
    admitted_at: float = 0.0
    begun: bool = False
    ended: bool = False
    """Answered, failed or cancelled: its sink hears no more."""

    @property
    def occupants(self) -> list[Occupant]:
        return self.search.beams if self.search else [self.occupant]


class Scheduler:
    """Submissions take turns at free slots, so a long list of prompts shuts no one else out."""

    def __init__(self, slots: int, prompt_tokens_per_turn: int) -> None:
        self._prompt_tokens_per_turn = prompt_tokens_per_turn
        self._free = list(range(slots))
        self._waiting: OrderedDict[object, OrderedDict[Job, None]] = OrderedDict()
        self._holders: list[Job] = []

    @property
    def running(self) -> list[Job]:
        return [job for job in self._holders if not job.ended]

    @property
    def waiting(self) -> list[Job]:
        return [job for jobs in self._waiting.values() for job in jobs]

    @property
    def idle(self) -> bool:
        return not self._holders and not self._waiting

    def counts(self) -> tuple[int, int]:
        return len(self.running), sum(map(len, self._waiting.values()))

    def add(self, jobs: Iterable[Job]) -> None:
        submission = object()
        for job in jobs:
            if not job.ended:
                job.submission = submission
                self._waiting.setdefault(submission, OrderedDict())[job] = None

    def end(self, job: Job) -> bool:
        """Whether it was still open. Its slot is kept until `admit`, as a step may be using it."""
        was_open, job.ended = not job.ended, True
        self._stop_waiting(job)
        return was_open

    def admit(self) -> list[Job]:
        """Give free slots to waiting jobs, but only so many that running streams do not stall."""
        for job in [job for job in self._holders if job.ended]:
            self._holders.remove(job)
            for slot in job.slots:
                heapq.heappush(self._free, slot)

        admitted: list[Job] = []
        tokens = 0
        while self._waiting and self._free:
            job = next(iter(next(iter(self._waiting.values()))))
            beams = job.occupant.request.num_beams
            tokens += len(job.occupant.source) + len(job.occupant.prompt)
            if beams > len(self._free) or (admitted and tokens > self._prompt_tokens_per_turn):
                break
            self._waiting.move_to_end(job.submission)
            self._stop_waiting(job)
            # The lowest slot, so that a quiet replica touches little of its cache.
            job.slots = [heapq.heappop(self._free) for _ in range(beams)]
            job.occupants[0].slot = job.slots[0]
            admitted.append(job)
        self._holders += admitted
        return admitted

    def _stop_waiting(self, job: Job) -> None:
        if (jobs := self._waiting.get(job.submission)) is not None:
            jobs.pop(job, None)
            if not jobs:
                del self._waiting[job.submission]
