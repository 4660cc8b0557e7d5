"""Each record to both sides, a few records at a time."""

import time
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import Any, NamedTuple

from modelyard.core.errors import InferenceFailed, InvalidRequest, ModelyardError, Overloaded
from modelyard.offline.inputs import Record
from modelyard.replay.requests import RequestOptions
from modelyard.replay.side import Side, expecting
from modelyard.replay.tasks import choose_task

_RETRY_PAUSES = (0.25, 1, 2)


class Answer(NamedTuple):
    value: Any
    """What `Side.exchange` reads, or a `ModelyardError`."""
    seconds: float | None = None
    """None for a failure, which says nothing of the model's speed."""


class Pair(NamedTuple):
    record: Record
    task: str
    a: Answer
    b: Answer


def send_all(
    sides: Sequence[Side],
    tasks: Sequence[str],
    records: Iterable[Record],
    options: RequestOptions,
    concurrency: int,
) -> Generator[Pair]:
    """In the records' order."""

    def send(number: int, record: Record) -> Pair:
        task = choose_task(tasks, record, options)
        # They take turns to go first, since the second may find a warm cache.
        order = (1, 0) if number % 2 else (0, 1)
        answers = {index: _ask(sides[index], task, record, options) for index in order}
        return Pair(record, task, answers[0], answers[1])

    waiting: deque[AsyncResult[Pair]] = deque()
    # Its threads are daemons, unlike an executor's, so Ctrl-C does not wait for a slow server.
    with ThreadPool(concurrency) as pool:
        for numbered in enumerate(records):
            waiting.append(pool.apply_async(send, numbered))
            if len(waiting) >= 4 * concurrency:
                yield waiting.popleft().get()
        while waiting:
            yield waiting.popleft().get()


def _ask(side: Side, task: str, record: Record, options: RequestOptions) -> Answer:
    """A full queue says nothing of the model's answer, so that request is sent again."""
    for pause in _RETRY_PAUSES:
        answer = _ask_once(side, task, record, options)
        if not isinstance(answer.value, Overloaded):
            return answer
        time.sleep(pause)
    return _ask_once(side, task, record, options)


def _ask_once(side: Side, task: str, record: Record, options: RequestOptions) -> Answer:
    try:
        post, read = side.exchange(task, record, options)
        started = time.perf_counter()
        with side.connection.post(post) as response:
            response.read()
        seconds = time.perf_counter() - started
    except ModelyardError as error:
        return Answer(error)
    try:
        with expecting("in the expected form"):
            return Answer(read(response), seconds)
    except InvalidRequest as error:  # The readers are a request's, but here the answer is at fault.
        return Answer(InferenceFailed(f"The answer is malformed: {error}"))
    except ModelyardError as error:
        return Answer(error)
