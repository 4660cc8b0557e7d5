"""The loop that runs a model: plan a step, run it, deliver its tokens.

Jobs join and leave between steps.
"""

import logging
import threading
import time
from collections import abc
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, TypeVar

from modelyard.core.errors import InferenceFailed, ModelUnavailable, ModelyardError, summarize
from modelyard.core.generation import Piece
from modelyard.generation.contract import Choice, Outcome, PagedModel, SlotModel
from modelyard.generation.grammar import wait_for_masks
from modelyard.generation.page_tables import PageTables
from modelyard.generation.pages import PagePool
from modelyard.generation.sampling import is_penalised
from modelyard.generation.scheduler import Job, Scheduler
from modelyard.generation.slots import SlotSteps
from modelyard.generation.steps import Plan, plan_step

logger = logging.getLogger(__name__)
Result = TypeVar("Result")


class _Launched(NamedTuple):
    plan: Plan
    wait: Callable[[], abc.Sequence[Outcome | ModelyardError]]


class Engine:
    def __init__(
        self,
        model: PagedModel | SlotModel,
        prompt_tokens_per_turn: int = 1024,
        hung_after_s: float = 120,
    ) -> None:
        self._model = steps = model if isinstance(model, PagedModel) else SlotSteps(model)
        self._hung_after_s = hung_after_s
        self._tables = PageTables(PagePool(steps.pages, steps.idle_pages)) if steps.pages else None
        self._scheduler = Scheduler(model.slots, prompt_tokens_per_turn, self._tables)
        # Guards the scheduler. It is never held while the model or a sink runs.
        self._changed = threading.Condition()
        self._stopped: str | None = None
        self._turn_started: float | None = None
        self._in_flight: list[_Launched] = []
        self._thread = threading.Thread(target=self._run, name="generation", daemon=True)
        self._thread.start()

    def submit(self, jobs: abc.Sequence[Job]) -> None:
        with self._changed:
            if self._stopped is None:
                self._scheduler.add(jobs)
                self._changed.notify()
                return
        self._turn_away(jobs)

    def cancel(self, job: Job) -> None:
        with self._changed:
            self._scheduler.end(job)

    def load_factor(self) -> tuple[int, int]:
        with self._changed:
            return self._scheduler.counts()

    def check_health(self) -> None:
        if self._stopped is not None:
            raise ModelUnavailable(self._stopped)
        started = self._turn_started
        if started is not None and time.monotonic() - started > self._hung_after_s:
            raise ModelUnavailable(f"A generation step has run for over {self._hung_after_s:g} s.")

    def close(self) -> None:
        self._stop("The model is shutting down. Send the request again.")
        if threading.current_thread() is not self._thread:
            self._thread.join(self._hung_after_s)

    def _run(self) -> None:
        try:
            while (plan := self._next_plan()) is not None:
                try:
                    self._step(plan)
                except Exception as error:
                    self._recover(error, plan)
        except BaseException as error:
            logger.exception("The generation engine has died")
            self._stop(f"The generation engine has died: {summarize(error)}")

    def _next_plan(self) -> Plan | None:
        """Waits for work. None when stopped."""
        wait_for_masks([job.masks for job in self._scheduler.running])
        with self._changed:
            self._turn_started = None
            self._changed.wait_for(
                lambda: self._stopped or self._in_flight or not self._scheduler.idle
            )
            self._turn_started = now = time.monotonic()
            if self._stopped:
                return None
            for job in self._scheduler.admit():
                job.admitted_at = job.admitted_at or now
            self._scheduler.grow()
            jobs = [job for job in self._scheduler.running if not job.masks or job.masks.is_ready]
            suspects = [job for job in jobs if job.is_suspect]
            return plan_step(suspects[:1] or jobs, self._tables, self._model.chunk_tokens)

    def _step(self, plan: Plan) -> None:
        """Where the model runs ahead, this step is launched before the last one is read."""
        if plan.jobs:
            self._in_flight.append(_Launched(plan, self._model.launch(plan.step)))
            for chunk in plan.step.chunks:
                chunk.sequence.unread += chunk.samples
        runs_ahead = self._model.runs_ahead and any(chunk.samples for chunk in plan.step.chunks)
        left = runs_ahead and all(_can_run_ahead(job) for job, _, _ in plan.jobs)
        while len(self._in_flight) > left:
            outcomes = iter(self._in_flight[0].wait())
            for job, chunks, is_ready in self._in_flight.pop(0).plan.jobs:
                self._record(job, list(islice(outcomes, chunks)), is_ready)

    def _recover(self, error: Exception, plan: Plan) -> None:
        """The cache is lost. Only a job that fails alone is at fault, so each now runs alone."""
        logger.error("The model failed", exc_info=error)
        plans = plan, *(launched.plan for launched in self._in_flight)
        jobs = {job for failed in plans for job, _, _ in failed.jobs}
        self._in_flight.clear()
        for job in jobs:
            job.is_suspect = True
            for sequence in job.sequences:
                sequence.unread = 0
            if len(jobs) == 1:
                self._deliver(job, InferenceFailed(f"The model failed: {summarize(error)}"))
        with self._changed:
            self._scheduler.forget_cache()
        self._model.reset()

    def _record(self, job: Job, outcomes: list[Outcome | ModelyardError], is_ready: bool) -> None:
        choices = []
        for outcome in outcomes:
            if isinstance(outcome, ModelyardError):
                return self._deliver(job, outcome)
            job.scored += outcome.scored
            choices += [outcome.choice] if outcome.choice else []
        try:
            if is_ready and not job.ended:
                job.is_suspect = False
                if piece := job.begin() or (self._advance(job, choices) if choices else None):
                    self._deliver(job, piece)
        except ModelyardError as error:
            self._deliver(job, error)
        except Exception as error:
            logger.exception("Decoding a completion failed")
            self._deliver(
                job, InferenceFailed(f"Decoding the completion failed: {summarize(error)}")
            )
        return None

    def _advance(self, job: Job, choices: list[Choice]) -> Piece | None:
        parents = job.sequences
        for sequence in parents:
            sequence.unread -= 1
        if job.search is None:
            if job.masks:
                job.masks.advance(choices[0].token)
            return job.completion.extend(choices[0])
        if best := job.search.advance(choices, job.slots):
            return Piece.join([job.completion.extend(choice) for choice in best])
        if self._tables:
            self._tables.fork(parents, job.sequences)
        return None

    def _deliver(self, job: Job, outcome: Piece | ModelyardError) -> None:
        last = isinstance(outcome, ModelyardError) or outcome.finish_reason is not None
        with self._changed:
            wanted = self._scheduler.end(job) if last else not job.ended
        if not wanted:
            return
        if isinstance(outcome, Piece):
            cached = job.cached_tokens or 0
            outcome = replace(outcome, admitted_at=job.admitted_at, cached_tokens=cached)
        try:
            job.sink(outcome)
        except Exception:
            logger.exception("A completion's receiver failed, so the completion is cancelled")
            self.cancel(job)

    def _stop(self, reason: str) -> None:
        with self._changed:
            self._stopped = self._stopped or reason
            jobs = self._scheduler.running + self._scheduler.waiting
            self._changed.notify()
        self._turn_away(jobs)

    def _turn_away(self, jobs: abc.Sequence[Job]) -> None:
        for job in jobs:
            self._deliver(job, ModelUnavailable(self._stopped))


def _can_run_ahead(job: Job) -> bool:
    """Whether its next step can be planned without this one's outcome."""
    is_scored = job.sequence.scored_from is not None
    return not (job.search or job.masks or job.is_suspect or is_scored or is_penalised(job.request))
