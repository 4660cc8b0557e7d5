"""How each step of a plan has turned out, from Serve's account and the ingress's status."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from modelyard.cli.status import doing
from modelyard.config.schema import section
from modelyard.serve.deployments import Deployed, cause_in


class Outcome(NamedTuple):
    text: str
    state: str = "open"
    """Or, once it is settled, `done` or `failed`."""


def ingress_outcome(ingress: Deployed) -> Outcome:
    if ingress.failure:
        return Outcome(f"failed: {ingress.failure}", "failed")
    if ingress.is_changing or not ingress.running:
        return Outcome("starting")
    # The proxy may still send it a request, for a pipeline whose model is to be removed next.
    if any(not ingress.replicas[name].is_current for name in ingress.stopping):
        return Outcome("draining")
    return Outcome("ready", "done")


def application_outcome(application: Mapping[str, Any] | None) -> Outcome:
    """Of one that is not Modelyard's."""
    if application is None:
        return Outcome("failed: another config has removed it meanwhile.", "failed")
    if application["status"] == "DEPLOY_FAILED":
        return _failure(cause_in(application["message"]), kept=False)
    return Outcome("running", "done") if application["status"] == "RUNNING" else Outcome("starting")


def model_outcome(model: Deployed, status: Mapping[str, Any] | None) -> Outcome:
    """`status` is the model's in `/v1/status`, which may be a moment behind Serve."""
    if model.failure:
        answers = model.running or (status is not None and status["state"] == "ready")
        return _failure(model.failure, kept=bool(answers))
    if status is None or model.revision is None or status.get("revision") != model.revision:
        # Until it is built, what the status says may be of the config before.
        return _still_trying(section(status, "change").get("error"))
    if (change := status["change"]) and change["state"] != "loading":
        return _failure(change["error"], kept=True)
    if status["state"] == "unschedulable":
        return _failure(status["error"], kept=False)
    if model.last_error:
        return _still_trying(model.last_error)
    if not model.is_settled:
        loading = [one for one in status["replicas"] if one["state"] == "loading"]
        return Outcome(doing({"state": "loading", "replicas": loading}) if loading else "starting")
    if status["state"] == "failed":
        return _failure(status["error"], kept=False)
    if status["state"] == "sleeping":
        return Outcome("sleeping, so not loaded until its first request", "done")
    if status["state"] == "ready":
        return Outcome(f"ready, but: {status['error']}" if status["error"] else "ready", "done")
    return Outcome(doing(status))


def _still_trying(cause: str | None) -> Outcome:
    return Outcome(f"starting; so far: {cause}" if cause else "starting")


def _failure(cause: str, kept: bool) -> Outcome:
    return Outcome(f"failed{', and answers as before' if kept else ''}: {cause}", "failed")
