"""Who holds which slot, and who is next. It owns no tensors and no lock."""

import heapq
from collections import OrderedDict
from dataclasses import dataclass

from modelyard.core.contracts import Sink
from modelyard.generation.completion import Completion
from modelyard.generation.contract import Occupant


@dataclass(eq=False, slots=True)
class Job:
    occupant: Occupant
    completion: Completion
    sink: Sink
    begun: bool = False
    ended: bool = False
    """Answered, failed or cancelled: its sink hears no more."""


class Scheduler:
    """First come, first served."""

    def __init__(self, slots: int, prompt_tokens_per_turn: int) -> None:
        self._prompt_tokens_per_turn = prompt_tokens_per_turn
        self._free = list(range(slots))
        self._waiting: OrderedDict[Job, None] = OrderedDict()
        self._holders: list[Job] = []

    @property
    def running(self) -> list[Job]:
        return [job for job in self._holders if not job.ended]

    @property
    def waiting(self) -> list[Job]:
        return list(self._waiting)

    @property
    def idle(self) -> bool:
        return not self._holders and not self._waiting

    def counts(self) -> tuple[int, int]:
        return len(self.running), len(self._waiting)

    def add(self, job: Job) -> None:
        if not job.ended:
            self._waiting[job] = None

    def end(self, job: Job) -> bool:
        """Whether it was still open. Its slot is kept until `admit`, as a step may be using it."""
        was_open, job.ended = not job.ended, True
        self._waiting.pop(job, None)
        return was_open

    def admit(self) -> list[Job]:
        """Give free slots to waiting jobs, but only so many that running streams do not stall."""
        for job in [job for job in self._holders if job.ended]:
            self._holders.remove(job)
            heapq.heappush(self._free, job.occupant.slot)

        admitted: list[Job] = []
        tokens = 0
        while self._waiting and self._free:
            job = next(iter(self._waiting))
            tokens += len(job.occupant.prompt)
            if admitted and tokens > self._prompt_tokens_per_turn:
                break
            del self._waiting[job]
            # The lowest slot, so that a quiet replica touches little of its cache.
            job.occupant.slot = heapq.heappop(self._free)
            admitted.append(job)
        self._holders += admitted
        return admitted
