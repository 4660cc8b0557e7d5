"""A bench from start to end: wake the model, find requests that it takes, measure and report."""

import json
import os
import random
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import typer

from modelyard.cli.bench.findings import Findings
from modelyard.cli.bench.levels import Limit, Load
from modelyard.cli.bench.made_up import made_up_workloads
from modelyard.cli.bench.report import print_findings, progress_line, write_report
from modelyard.cli.bench.runner import Runner
from modelyard.cli.bench.search import search_rates, sweep
from modelyard.cli.bench.server_side import ServerSide
from modelyard.cli.bench.workload import STREAMED, Asked, Target, Workload
from modelyard.cli.status import fetch_status
from modelyard.cli.terminal import printable
from modelyard.client.connection import KEY_VARIABLE, Connection, parse_url
from modelyard.config.applications import pool_label
from modelyard.core.errors import (
    ConfigError,
    InferenceFailed,
    InvalidRequest,
    Overloaded,
    TooLarge,
)
from modelyard.load import Sender
from modelyard.protocols.wire.keys import first_key
from modelyard.replay.requests import RequestOptions

_SECONDS, _STREAM_SECONDS = 5, 15
# Longer than the cluster's own deadline, whose error says more.
_WAKING_SECONDS = 330
_TRIED_RECORDS = 5


@dataclass(frozen=True)
class Plan:
    asked: Asked
    inputs: Sequence[str]
    records: RequestOptions
    reading: Mapping[str, str | None]
    loads: Sequence[Load]
    """With none, it sweeps, and then searches under the limit."""
    limit: Limit | None
    poisson: bool
    seconds: float | None
    requests: int | None
    warmup_seconds: float
    timeout: float
    seed: int | None


def run_bench(name: str, url: str, plan: Plan, report: Path | None, as_json: bool) -> Findings:
    if report and (report.is_dir() or not os.access(report.parent, os.W_OK)):
        raise ConfigError(f"--html: cannot write {report}.")
    key = (os.environ.get(KEY_VARIABLE) or first_key() or "").strip()
    models = fetch_status(url, use_proxies=False)["models"]
    with Connection(url, key, max(plan.timeout, _WAKING_SECONDS), use_proxies=False) as connection:
        status = models.get(name) or models.get(name.rpartition("@")[0], {})
        target, remarks = _woken(connection, name, status, plan.asked)
        workload = _workload(connection, target, plan)
        label = pool_label(status["pool"]) if status.get("pool") else target.model
        address = parse_url(url)
        # A password in the address takes the same header, as it does in the client.
        headers = {"Authorization": f"Bearer {key}"} if key and not address.userinfo else {}
        runner = Runner(
            partial(Sender, str(address), headers, plan.timeout),
            workload.posts,
            ServerSide(connection, target.model, label).since_last,
            lambda level: _say(progress_line(level)),
            plan.seconds or (_STREAM_SECONDS if workload.task in STREAMED else _SECONDS),
            plan.warmup_seconds,
            plan.requests,
            random.Random(plan.seed) if plan.poisson else None,
        )
        findings = Findings(
            *(target.model, target.version, workload.task, workload.description),
            levels=runner.levels,
            limit=plan.limit,
            shares_machine=address.host in ("localhost", "127.0.0.1", "::1"),
            remarks=remarks + workload.remarks,
        )
        _say(f"Measuring {findings.title}. Ctrl-C stops, and reports what there is.")
        try:
            _measure(runner, plan)
        except KeyboardInterrupt:
            findings.interrupted = True
    if as_json:
        typer.echo(json.dumps(findings.to_json()))
    else:
        print_findings(findings)
    if report:
        write_report(findings, report)
        _say(f"Wrote {report}")
    return findings


def _say(line: str) -> None:
    typer.echo(printable(line), err=True)


def _woken(
    connection: Connection, name: str, status: Mapping[str, Any], asked: Asked
) -> tuple[Target, list[str]]:
    is_asleep = status.get("state") in ("sleeping", "starting", "loading")
    if is_asleep:
        _say(f"Waiting for {name}, which is {status['state']}.")
    started = time.monotonic()
    target = Target(connection, name, asked)
    took = time.monotonic() - started
    remarks = [f"The model took {took:.1f} s to wake, which is in no figure."] * is_asleep
    if status.get("pool"):
        remarks.append("Batch size is of the whole pool, whose models share that metric.")
    if target.version is None:
        remarks.append(f"Requests were shared among versions. {target.model}@N measures one.")
    return target, remarks


def _workload(connection: Connection, target: Target, plan: Plan) -> Workload:
    if plan.inputs:
        from modelyard.cli.bench.from_files import file_workload

        only = file_workload(target, plan.inputs, plan.records, **plan.reading)
        offered: Iterable[Workload] = [only] * _TRIED_RECORDS
        advice = ""
    else:
        offered = made_up_workloads(target, random.Random(plan.seed))
        advice = " Give real ones with --input, or other sizes with --shape or --words."
    causes = []
    for workload in offered:
        if plan.limit and plan.limit.first_token_ms and workload.task not in STREAMED:
            raise ConfigError(f"--max-first-token does not apply to {workload.task}.")
        try:
            with connection.post(next(workload.posts)) as response:
                response.read()
        except (InvalidRequest, InferenceFailed, TooLarge) as error:
            causes.append(str(error).rstrip("."))
            continue
        except Overloaded:
            pass  # Others are loading it too, which the figures will show.
        return workload
    raise ConfigError(f"{target.model} took none of the first requests: {causes[0]}.{advice}")


def _measure(runner: Runner, plan: Plan) -> None:
    for load in plan.loads:
        runner.measure(load)
    if not plan.loads:
        swept = sweep(runner.measure)
        if plan.limit:
            search_rates(runner.measure, plan.limit, swept)
