"""Opens both sides and the files, and checks them before the first record is sent."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, islice

from tqdm import tqdm

from modelyard.batching.inputs import default_signature, find_signature
from modelyard.cli.compare.result import Result, result_of
from modelyard.cli.compare.sending import Pair, send_all
from modelyard.cli.compare.settings import Settings
from modelyard.cli.compare.tally import Tally
from modelyard.client.connection import Unreachable
from modelyard.core.errors import (
    ConfigError,
    DeadlineExceeded,
    InvalidRequest,
    ModelyardError,
    NotFound,
    Unauthorized,
)
from modelyard.core.signatures import Signature
from modelyard.core.tensors import STRING
from modelyard.offline.inputs import Record, open_inputs
from modelyard.replay.addresses import open_side
from modelyard.replay.requests import RequestOptions, option_of
from modelyard.replay.side import Side
from modelyard.replay.tasks import WITH_TARGETS, choose_task, shared_tasks

_OUTAGES = (Unreachable, DeadlineExceeded, NotFound, Unauthorized)
_MOST_OUTAGES_IN_A_ROW = 10


def run_comparison(a: str, b: str, settings: Settings) -> tuple[Tally, Result]:
    with ExitStack() as stack:
        sides = [_open(stack, *named, settings) for named in (("A", a), ("B", b))]
        options = settings.requests
        tasks = shared_tasks(sides, options)
        if tasks[0] == "invoke":
            options = replace(options, rows_of=_signature_of_bodies(sides))
        files = open_inputs(
            settings.inputs,
            required_keys=[
                *options.inputs_key,
                *[options.targets_key] * (tasks[0] in WITH_TARGETS),
            ],
            text_key=options.inputs_key[0],
            format=settings.format,
            encoding=settings.encoding,
            delimiter=settings.delimiter,
        )
        counts = [0] * len(files)

        def counted() -> Iterator[Record]:
            for number, file in enumerate(files):
                for record in file.records():
                    counts[number] += 1
                    yield record

        total = _check_records(islice(counted(), settings.limit), sides, tasks, settings)
        if not total:
            raise ConfigError(f"There is no record in {', '.join(file.path for file in files)}.")
        # No more of each than were counted: a capture grows with the very requests that this sends.
        records = chain.from_iterable(map(islice, (file.records() for file in files), counts))
        pairs = send_all(sides, tasks, records, options, settings.concurrency)
        tally = Tally(settings)
        stopped = _add_all(stack.enter_context(closing(pairs)), total, tally)
    return tally, result_of(tally, sides, stopped)


def _open(stack: ExitStack, letter: str, spelling: str, settings: Settings) -> Side:
    try:
        return stack.enter_context(open_side(spelling, settings.url, settings.timeout))
    except ModelyardError as error:
        raise ConfigError(f"{letter}: {error}") from None


def _signature_of_bodies(sides: Sequence[Side]) -> Signature | None:
    """A model without a handler takes a body as a batch of its tensors, or as its one string."""
    for side in sides:
        if not side.has_one_route and (name := default_signature(side.signatures)):
            signature = side.signatures[name]
            if not signature.any_inputs and [one.dtype for one in signature.inputs] != [STRING]:
                return signature
    return None


def _check_records(
    records: Iterable[Record], sides: Sequence[Side], tasks: Sequence[str], settings: Settings
) -> int:
    """Gives their number."""
    total, blank, used, options = 0, 0, set(), settings.requests
    for record in records:
        total += 1
        blank += all(_is_blank(record.fields.get(key)) for key in options.inputs_key)
        name = option_of(record, options, "signature")
        used.add((choose_task(tasks, record, options), name if isinstance(name, str) else None))
    if total == blank > 0:
        raise ConfigError(f"{', '.join(options.inputs_key)}: is empty in every record.")
    for side in sides:
        if options.signature and side.signatures:
            _check_signature(side, options)
        for task, name in used:
            signature = side.signatures.get(name or default_signature(side.signatures) or "")
            # A handler is marked stateful only so that its requests are never sent twice.
            is_handler = task == "invoke" and side.has_one_route
            if signature and signature.stateful and not (is_handler or settings.allow_stateful):
                raise ConfigError(
                    f"Signature {signature.name!r} of {side.name} is random, or changes the model "
                    "as it runs. To send it these records all the same, use --allow-stateful."
                )
    if options.signature and "invoke" in (task for task, _ in used):
        raise ConfigError("--signature has no effect on /predictions, which names none.")
    if settings.output_name and not any(task in ("predict", "embed") for task, _ in used) and used:
        raise ConfigError("--output-name is for tensors. Add --task predict, or leave it out.")
    return total


def _is_blank(value: object) -> bool:
    return isinstance(value, str | bytes) and not value.strip()


def _check_signature(side: Side, options: RequestOptions) -> None:
    try:
        find_signature(side.signatures, options.signature)
    except InvalidRequest as error:
        raise ConfigError(f"{side.name}: {error}") from None


def _add_all(pairs: Iterable[Pair], total: int, tally: Tally) -> str | None:
    """Says why, if it stopped early."""
    outages = {"A": 0, "B": 0}
    interval = 0.2 if sys.stderr.isatty() else 10
    with tqdm(total=total, unit=" records", mininterval=interval, file=sys.stderr) as bar:
        for pair in pairs:
            tally.add(pair)
            bar.set_postfix_str(f"{tally.summary.different:,} differ", refresh=False)
            bar.update()
            for side, answer in (("A", pair.a), ("B", pair.b)):
                outages[side] = outages[side] + 1 if isinstance(answer.value, _OUTAGES) else 0
                if outages[side] == _MOST_OUTAGES_IN_A_ROW and tally.records < total:
                    return (
                        f"It stopped after {tally.records:,} of {total:,} records, since {side} "
                        f"failed {outages[side]} in a row: {answer.value}"
                    )
    if tally.records < total:
        return f"The input had {total:,} records at first, and then only {tally.records:,}."
    return None
