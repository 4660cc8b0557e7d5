"""Checks a config, shows what it changes, applies it, and waits."""

import contextlib
import os
import time
from pathlib import Path
from typing import Any

import psutil
import typer

from modelyard.cli.check import portable_mistakes
from modelyard.cli.deploy.dashboard import Dashboard
from modelyard.cli.deploy.outcomes import (
    Outcome,
    application_outcome,
    ingress_outcome,
    model_outcome,
)
from modelyard.cli.deploy.plan import INGRESS, Plan, make_plan, models_and_pools, stages
from modelyard.cli.status import step_of, with_pools
from modelyard.cli.terminal import printable
from modelyard.client.connection import KEY_VARIABLE, Connection, Unreachable
from modelyard.config.applications import pool_label
from modelyard.config.file import ConfigFile
from modelyard.config.mistakes import Mistake
from modelyard.config.schema import section
from modelyard.core.errors import DeadlineExceeded, ModelyardError, Unauthorized
from modelyard.hosting.host import LAST_RETRY_SECONDS
from modelyard.protocols.wire.keys import first_key
from modelyard.serve.deployments import Details, deployed_ingress, deployed_models, deployed_pools
from modelyard.serve.ports import EVERY_INTERFACE

_POLL_SECONDS = 0.5
# For the ingress to answer once Serve says that it runs, and for Serve to come back.
_PATIENCE_SECONDS = 30


def deploy_config(path: Path, address: str, url: str | None, timeout: float, dry_run: bool) -> None:
    """Raises if the config has mistakes, or a model fails."""
    file = ConfigFile.read(path)
    file.refuse(portable_mistakes(file))
    with contextlib.closing(Dashboard(address)) as dashboard:
        details = dashboard.details()
        plan = make_plan(file, details)
        if dashboard.is_local and _runs_here(details):
            file.refuse(_missing_paths(file, plan))
        _show(plan)
        for stage in () if dry_run else stages(plan, details):
            dashboard.apply(stage.config)
            url = url or _models_url(file, dashboard)
            key = os.environ.get(KEY_VARIABLE) or first_key()
            with Connection(url, key, timeout=10, use_proxies=not dashboard.is_local) as ingress:
                _Rollout(file, stage, dashboard, ingress).wait(timeout)


def _runs_here(details: Details) -> bool:
    """A dashboard on loopback may be a tunnel to another machine, whose paths are not these."""
    raylets_flag = f"--node_id={section(details, 'controller_info').get('node_id')}"
    return any(raylets_flag in (p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))


def _missing_paths(file: ConfigFile, plan: Plan) -> list[Mistake]:
    """Of models that will load. The cluster may have started here, or beside the config."""
    entries = {entry.name: entry for entry in reversed(models_and_pools(file.applications))}
    loading = {entries[step.name].location for step in plan.steps if step.name in entries}
    with contextlib.chdir(file.path.parent):
        beside_config = {mistake.location for mistake in file.missing_paths()}
    return [
        mistake
        for mistake in file.missing_paths()
        if mistake.location in beside_config
        and any(mistake.location[: len(where)] == where for where in loading)
    ]


def _show(plan: Plan) -> None:
    for warning in plan.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    for action, name, reason in plan.steps:
        typer.echo(printable(f"{action:8} {name}{f': {reason}' if reason else ''}"))
    if not plan.steps:
        typer.echo("Nothing changes.")


def _models_url(file: ConfigFile, dashboard: Dashboard) -> str:
    details = dashboard.details()
    options = details["http_options"]
    own_host = dashboard.is_local and options.get("host") not in (None, EVERY_INTERFACE, "::")
    url = dashboard.url.copy_with(
        scheme="https" if options.get("ssl_certfile") else "http",
        host=options["host"] if own_host else dashboard.url.host,
        port=options.get("port", 8000),
        path=file.application.get("route_prefix") or "/",
    )
    return str(url)


class _Rollout:
    def __init__(
        self, file: ConfigFile, plan: Plan, dashboard: Dashboard, ingress: Connection
    ) -> None:
        self._dashboard, self._ingress = dashboard, ingress
        self._application = file.application.get("name", "default")
        self._removed = {step.name for step in plan.steps if step.action == "remove"}
        self._removed -= {INGRESS}  # Its successor is waited for.
        # With nothing to change, the question is whether all is as the config says.
        ours = dict.fromkeys(entry.name for entry in models_and_pools(file.applications))
        self._models = [s.name for s in plan.steps if s.name in ours] if plan.steps else list(ours)
        others = {step.name for step in plan.steps} - self._removed - {INGRESS, *ours}
        self._others = sorted(name[1:-1] for name in others)
        self._started = time.monotonic()
        self._retries_end = self._started + (0 if plan.steps else LAST_RETRY_SECONDS)
        self._shown: dict[str, str] = {}
        self._answered_at = self._started

    def wait(self, timeout: float) -> None:
        outcomes = {INGRESS: Outcome("starting")}
        while unsettled := [name for name, one in outcomes.items() if one.state == "open"]:
            if time.monotonic() - self._started > timeout:
                raise DeadlineExceeded(
                    f"After {timeout:g} s (--timeout), Serve is still working on "
                    f"{', '.join(unsettled)}. `modelyard status` shows how that goes on."
                )
            time.sleep(_POLL_SECONDS)
            try:
                outcomes = self._look()
            except Unreachable:
                if time.monotonic() - self._answered_at > _PATIENCE_SECONDS:
                    raise
            self._show(outcomes)
        if failed := [
            f"{name} {one.text}" for name, one in outcomes.items() if one.state != "done"
        ]:
            raise ModelyardError("\n".join(map(printable, failed)))

    def _look(self) -> dict[str, Outcome]:
        details = self._dashboard.details()
        if self._application not in details["applications"]:
            raise ModelyardError("Serve has been stopped, or given another config, meanwhile.")
        outcomes = {INGRESS: ingress_outcome(deployed_ingress(details, self._application))}
        if outcomes[INGRESS].state == "failed":
            return outcomes
        statuses = self._statuses(must_answer=outcomes[INGRESS].state == "done")
        self._answered_at = time.monotonic()
        deployed = dict(deployed_models(details, self._application))
        deployed |= {pool_label(name): one for name, one in deployed_pools(details).items()}
        for name in self._models:
            if name not in deployed:
                raise ModelyardError(f"Another config has removed {name!r} meanwhile.")
            outcome = model_outcome(deployed[name], statuses.get(name))
            # A replica that could not load tries again by itself, and its files may be mended.
            is_due = outcome.state == "failed" and time.monotonic() < self._retries_end
            outcomes[name] = Outcome("waiting for its next try to load") if is_due else outcome
        for name in self._others:
            outcomes[f"({name})"] = application_outcome(details["applications"].get(name))
        # Under a mistyped `import_path`, a model that the plan removes goes on answering.
        for name in self._removed.difference(self._others):
            stays = name in statuses or name in deployed or name.strip("()") in _deleting(details)
            outcomes[name] = Outcome("draining") if stays else Outcome("removed", "done")
        return outcomes

    def _statuses(self, must_answer: bool) -> dict[str, Any]:
        applied = "The config is applied, but whether its models load is not known"
        try:
            return with_pools(self._ingress.get("/v1/status").json())
        except Unauthorized:
            raise Unauthorized(f"{applied}: put a valid key in {KEY_VARIABLE}.") from None
        except (ModelyardError, ValueError, LookupError, TypeError) as error:
            if must_answer:
                raise Unreachable(
                    f"{applied}: pass the models' address as --url. {error}"
                ) from None
            return {}

    def _show(self, outcomes: dict[str, Outcome]) -> None:
        for name, (text, state) in outcomes.items():
            # A failure's cause comes once, at the end.
            line = text.partition(":")[0] if state == "failed" else text
            untouched = name == INGRESS and name not in self._shown and state == "done"
            if self._shown.get(name) != step_of(line) and not untouched:
                self._shown[name] = step_of(line)
                typer.echo(printable(f"{time.monotonic() - self._started:4.0f} s  {name}  {line}"))


def _deleting(details: Details) -> set[str]:
    names = {name for name, one in details["applications"].items() if one["status"] == "DELETING"}
    return names | set(map(pool_label, names))
