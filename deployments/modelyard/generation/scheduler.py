"""Who holds which slots and pages, and who is next. It owns no tensors and no lock."""

import heapq
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field

from modelyard.core.contracts import Sink
from modelyard.core.generation import GenerationRequest, Piece
from modelyard.core.moved import formerly
from modelyard.generation.beams import BeamSearch
from modelyard.generation.completion import Completion
from modelyard.generation.contract import Choice, Sequence
from modelyard.generation.grammar import TokenMasks
from modelyard.generation.page_tables import PageTables


@dataclass(eq=False, slots=True)
class Job:
    sequence: Sequence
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
    scored: list[Choice] = field(default_factory=list)
    """Its prompt's tokens so far, until it has begun."""
    cached_tokens: int | None = None
    """Of its prompt, when it was first admitted."""
    is_suspect: bool = False
    """It was in a step that failed, and has not yet had one of its own."""
    masks: TokenMasks | None = None

    @property
    def request(self) -> GenerationRequest:
        """With the model's defaults filled in."""
        return self.sequence.request

    @property
    def sequences(self) -> list[Sequence]:
        return self.search.beams if self.search else [self.sequence]

    @property
    def prefill_tokens(self) -> int:
        """The most that computing it anew could cost."""
        return sum(len(sequence.source) + sequence.length for sequence in self.sequences)

    @property
    def wants_token(self) -> bool:
        sequence = self.sequences[0]
        return sequence.length - len(sequence.prompt) < sequence.request.max_tokens

    def begin(self) -> Piece | None:
        """Once its prompt is prefilled. Gives its last piece, if it has no tokens to generate."""
        if self.begun:
            return None
        self.begun = True
        for sequence in (self.sequence, *self.sequences):
            sequence.scored_from = None
        return self.completion.begin(self.scored)

    # Their released names.
    occupant = property(lambda self: self.sequence)
    occupants = property(lambda self: self.sequences)


Job.__init__ = formerly(occupant="sequence")(Job.__init__)  # type: ignore[method-assign]


class Scheduler:
    """Submissions take turns at free slots, so a long list of prompts shuts no one else out.

    One that has no slot goes first, and preempts a job of a submission that is running several.
    When pages run out, the newest job is preempted. A preempted job keeps its tokens, and is
    prefilled again when it next gets a slot.
    """

    def __init__(
        self, slots: int, prompt_tokens_per_turn: int, tables: PageTables | None = None
    ) -> None:
        self._tables = tables
        self._prompt_tokens_per_turn = prompt_tokens_per_turn
        self._free = list(range(slots))
        self._waiting: OrderedDict[object, OrderedDict[Job, None]] = OrderedDict()
        self._holders: list[Job] = []
        # These lost a slot, and get none until a job of theirs ends. Otherwise every small
        # request would cost them, and all who share their steps, another prefill.
        self._preempted: set[object] = set()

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
        for ended in [job for job in self._holders if job.ended]:
            self._release(ended)
            self._preempted.discard(ended.submission)

        admitted: list[Job] = []
        tokens = 0
        while job := self._next_waiting():
            beams = job.request.num_beams
            tokens += job.prefill_tokens
            if (admitted and tokens > self._prompt_tokens_per_turn) or not self._make_room(job):
                break
            self._waiting.move_to_end(job.submission)
            self._stop_waiting(job)
            # The lowest slot, so that a quiet replica touches little of its cache.
            job.slots = [heapq.heappop(self._free) for _ in range(beams)]
            for sequence, slot in zip(job.sequences, job.slots, strict=False):
                sequence.slot = slot
            if self._tables and job.cached_tokens is None:
                job.cached_tokens = self._tables.cached_tokens(job.sequences[0])
            self._holders.append(job)
            admitted.append(job)
        return admitted

    def grow(self) -> None:
        """Give each running sequence a page for its next token. The oldest job always gets its."""
        for job in self.running:
            while self._tables and job.slots and not all(map(self._tables.grow, job.sequences)):
                self._preempt(self._holders[-1])

    def forget_cache(self) -> None:
        """The model has lost it, so every job waits to be prefilled again, in its old order."""
        for job in reversed(self._holders.copy()):
            self._release(job)
            if not job.ended:
                self._requeue(job)
                self._waiting.move_to_end(job.submission, last=False)
        self._preempted.clear()
        if self._tables:
            self._tables.copies.clear()
            self._tables.pool.evict()

    def _next_waiting(self) -> Job | None:
        running = {job.submission for job in self._holders}
        for passed_over in (running, self._preempted):
            for submission, jobs in self._waiting.items():
                if submission not in passed_over:
                    return next(iter(jobs))
        return None

    def _make_room(self, job: Job) -> bool:
        """Whether the job has enough free slots and has got its pages, by preempting if it may."""
        if self._open(job):
            return True
        # Each submission keeps the job that would cost most to prefill again.
        holders = sorted(self._holders, key=lambda holder: holder.prefill_tokens)
        kept = {holder.submission: holder for holder in holders}
        spare = [holder for holder in holders if holder is not kept[holder.submission]]
        slots = len(self._free) + sum(len(holder.slots) for holder in spare)
        if job.submission in kept or job.request.num_beams > slots:
            return False
        for holder in spare:
            self._preempt(holder)
            if self._open(job):
                return True
        return False

    def _open(self, job: Job) -> bool:
        if job.request.num_beams > len(self._free):
            return False
        # Without a page to spare for each running job, one would soon be preempted.
        return not self._tables or self._tables.open(job.sequences, headroom=len(self._holders))

    def _preempt(self, job: Job) -> None:
        self._release(job)
        self._preempted.add(job.submission)
        self._requeue(job)

    def _requeue(self, job: Job) -> None:
        job.scored.clear()
        jobs = self._waiting.setdefault(job.submission, OrderedDict())
        jobs[job] = None
        jobs.move_to_end(job, last=False)

    def _release(self, job: Job) -> None:
        self._holders.remove(job)
        while job.slots:
            heapq.heappush(self._free, job.slots.pop())
        if self._tables:
            self._tables.close(job.sequences)
        for sequence in job.sequences:
            sequence.computed = 0

    def _stop_waiting(self, job: Job) -> None:
        if (jobs := self._waiting.get(job.submission)) is not None:
            jobs.pop(job, None)
            if not jobs:
                del self._waiting[job.submission]
                self._preempted.discard(job.submission)
