"""What applying a config would do to a running cluster."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from ray.serve.schema import ServeDeploySchema

from modelyard.config.applications import (
    INGRESS_NAME,
    ModelEntry,
    called_models,
    is_ingress,
    is_model,
    is_pool,
    model_entries,
    pool_entries,
    pool_label,
)
from modelyard.config.file import ConfigFile
from modelyard.config.schema import section
from modelyard.ray_internals import code_version
from modelyard.serve.deployments import Details, deployed_configs

INGRESS = "(ingress)"

Action = Literal["add", "change", "restart", "retry", "remove"]


class Step(NamedTuple):
    action: Action
    name: str
    """A model's, a pool's label, `INGRESS`, or that of another application, in brackets."""
    reason: str = ""


class Plan(NamedTuple):
    config: dict[str, Any]
    """For Serve."""
    steps: list[Step]
    warnings: list[str]


def make_plan(file: ConfigFile, details: Details) -> Plan:
    parsed = ServeDeploySchema.model_validate(file.document)
    # Through JSON, as the running config came, so that a key 7 equals its "7".
    config = json.loads(json.dumps(parsed.model_dump(exclude_unset=True)))
    running, wanted = deployed_configs(details), config["applications"]
    steps = [*_application_steps(running, wanted), *_model_steps(running, wanted, details)]
    return Plan(config, steps, list(_ignored_options(config, details)))


def stages(plan: Plan, details: Details) -> list[Plan]:
    """A model that a running pipeline calls is removed last, once that pipeline is replaced."""
    running = deployed_configs(details)
    called: set[Any] = {
        name
        for ingress in filter(is_ingress, running)
        for name in called_models(ingress.get("args"))
    }
    calls_a_pool = called - {entry.name for entry in model_entries(running)}
    for ingress in filter(is_ingress, running):
        # Its pipelines are then from an earlier config, which Serve has not kept.
        if details["applications"][ingress.get("name", "default")]["status"] == "DEPLOY_FAILED":
            called |= {one.get("name") for one in running}
    called -= {one.get("name") for one in plan.config["applications"]}
    held = {one["name"]: one for one in running if is_model(one) and one.get("name") in called}
    held |= {pool_label(one.name): one.application for one in pool_entries(running) if calls_a_pool}
    last = [step for step in plan.steps if step.action == "remove" and step.name in held]
    if not last:
        return [plan]
    applications = [*plan.config["applications"], *(held[step.name] for step in last)]
    first = [step for step in plan.steps if step not in last]
    return [
        plan._replace(config=plan.config | {"applications": applications}, steps=first),
        plan._replace(steps=last),
    ]


def models_and_pools(applications: list[Any]) -> list[ModelEntry]:
    """Under the names that steps have."""
    pools = (entry._replace(name=pool_label(entry.name)) for entry in pool_entries(applications))
    return [*model_entries(applications), *pools]


def _application_steps(running: list[Any], wanted: list[Any]) -> Iterator[Step]:
    before, after = (
        {one.get("name", "default"): one for one in listed if not (is_model(one) or is_pool(one))}
        for listed in (running, wanted)
    )
    for name, application in (before | after).items():
        label = INGRESS if is_ingress(application) else f"({name})"
        if name not in after:
            yield Step("remove", label)
        elif name not in before:
            yield Step("add", label)
        elif changed := _differences(_without_models(before[name]), _without_models(application)):
            yield Step("change", label, changed)
        elif _restarts(before[name], application):
            yield Step("restart", label, "models share its application")


def _model_steps(running: list[Any], wanted: list[Any], details: Details) -> Iterator[Step]:
    before, after = (
        {entry.name: entry for entry in reversed(models_and_pools(listed))}
        for listed in (running, wanted)
    )
    for name, new in reversed(after.items()):
        if (old := before.get(name)) is None:
            yield Step("add", name)
        elif _application_name(old) != _application_name(new):
            yield Step(
                "change", name, "it moves to another application, so it stops and loads anew"
            )
        elif changed := _differences(_settings(old), _settings(new)):
            yield Step("change", name, changed)
        elif _restarts(old.application, new.application):
            yield Step("restart", name, "it shares the ingress's application")
        elif _is_given_up(new, details):
            _start_over(new, old)
            yield Step("retry", name, "its last change failed")
    yield from (Step("remove", name) for name in reversed(before) if name not in after)


def _settings(entry: ModelEntry) -> dict[str, Any]:
    keys = entry.keys if isinstance(entry.keys, dict) else {}
    override = {k: v for k, v in _override(entry).items() if k not in ("name", _NUDGED)}
    return keys | {"runtime_env": entry.application.get("runtime_env"), "deployments": override}


def _without_models(application: dict[str, Any]) -> dict[str, Any]:
    if not is_ingress(application):
        return application
    args = {key: value for key, value in application.get("args", {}).items() if key != "models"}
    own = [one for one in application.get("deployments", ()) if one["name"] == INGRESS_NAME]
    outer = {key: application.get(key) for key in ("runtime_env", "route_prefix")}
    return args | outer | {"deployments": own}


def _differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    """Keys alone, since a value may hold a password."""
    return ", ".join(key for key in new | old if old.get(key) != new.get(key))


def _restarts(old: dict[str, Any], new: dict[str, Any]) -> bool:
    return code_version(old) != code_version(new)


def _is_given_up(entry: ModelEntry, details: Details) -> bool:
    application = details["applications"][_application_name(entry)]
    deployment = application["deployments"].get(entry.deployment, application)
    return bool(deployment["status"] == "DEPLOY_FAILED")


# Serve tries a failed deployment again only when its config differs. This option restarts nothing.
_NUDGED = "health_check_timeout_s"


def _start_over(entry: ModelEntry, running: ModelEntry) -> None:
    """Changes `entry`'s application."""
    override = _override(entry)
    if override.get(_NUDGED) == _override(running).get(_NUDGED):
        if not override:
            override["name"] = entry.deployment
            entry.application.setdefault("deployments", []).append(override)
        override[_NUDGED] = override.get(_NUDGED, 30) + 0.001


def _override(entry: ModelEntry) -> dict[str, Any]:
    overrides = entry.application.get("deployments", ())
    return next((one for one in overrides if one["name"] == entry.deployment), {})


def _application_name(entry: ModelEntry) -> str:
    return str(entry.application.get("name", "default"))


def _ignored_options(config: dict[str, Any], details: Details) -> Iterator[str]:
    for options in ("http_options", "grpc_options"):
        running = section(details, options)
        for key, value in section(config, options).items():
            if running.get(key, value) != value:
                yield f"{options}.{key} stays as it was: Serve reads it only as it starts."
