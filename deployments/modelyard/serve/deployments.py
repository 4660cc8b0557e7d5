"""The models in Serve's account of its applications, in both forms.

`details` is what `GET /api/serve/applications/` answers. Nothing here calls Ray.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from modelyard.config.applications import (
    INGRESS_NAME,
    MODEL_NAME,
    POOL_NAME,
    is_model,
    is_pool,
    valid_model,
)
from modelyard.config.schema import ModelConfig, is_name, section

Details = Mapping[str, Any]

_OUR_ERROR = "modelyard.core.errors."
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class ServeReplica(NamedTuple):
    state: str
    node: str | None
    is_current: bool
    """It has the config that was last asked for."""


@dataclass(frozen=True)
class Deployed:
    """A deployment, or one that the config asks for and Serve has not built."""

    application: str
    deployment: str
    keys: Any
    """The model's, as last asked for. They may have mistakes."""
    revision: str | None = None
    """None until it is built. Meanwhile Serve does not list the replicas that it has."""
    replicas: dict[str, ServeReplica] = field(default_factory=dict)
    failure: str | None = None
    """Why Serve has given up on it."""
    is_updating: bool = False
    lacking: dict[str, float] = field(default_factory=dict)
    """The resources of a replica that Serve has long been unable to place."""
    last_error: str | None = None
    """Why a replica has just failed to start, while Serve still tries."""

    @property
    def address(self) -> tuple[str, str]:
        return self.application, self.deployment

    @cached_property
    def config(self) -> ModelConfig | None:
        return valid_model(self.keys)

    @property
    def running(self) -> list[str]:
        return [name for name, replica in self.replicas.items() if replica.state == "RUNNING"]

    @property
    def stopping(self) -> list[str]:
        return [name for name, replica in self.replicas.items() if replica.state == "STOPPING"]

    @property
    def is_changing(self) -> bool:
        outdated = any(not self.replicas[name].is_current for name in self.running)
        return self.revision is None or outdated

    @property
    def is_settled(self) -> bool:
        """Every replica is current, and those that it replaced have finished their requests."""
        return self.revision is not None and not self.is_updating

    def has_lost_a_node(self, before: "Deployed", living_nodes: Collection[str]) -> bool:
        gone = (one for name, one in before.replicas.items() if name not in self.replicas)
        return any(replica.node and replica.node not in living_nodes for replica in gone)


def stand_in(kind: str, **keys: Any) -> ModelConfig:
    """For a model that will never answer as it is, but is still listed, and says why."""
    return ModelConfig.model_construct(type=kind, source=os.devnull, max_batch_size=1, **keys)


def deployed_configs(details: Details) -> list[dict[str, Any]]:
    """The `applications` of the config that was applied last."""
    applications = details.get("applications", {}).values()
    return [config for one in applications if (config := one.get("deployed_app_config"))]


def deployed_models(
    details: Details, ingress: str | None, known: Collection[tuple[str, str]] = ()
) -> Iterator[tuple[str, Deployed]]:
    """Those in application `ingress`, then those that stand alone. A name may come twice.

    `known` has the addresses of earlier models, which Serve keeps until a new config is built.
    """
    applications = {
        name: application
        for name, application in details.get("applications", {}).items()
        if application["status"] != "DELETING"
    }
    if own := applications.get(ingress):
        asked = section(section(own.get("deployed_app_config"), "args"), "models")
        bound = [name for application, name in known if application == ingress]
        for name in filter(is_name, own["deployments"] or dict.fromkeys([*bound, *asked])):
            model = deployed(own, name, asked.get(name))
            # A program may have bound deployments of its own around the ingress.
            if name in bound or name in asked or model.config:
                yield name, model
    for name, application in applications.items():
        config = application.get("deployed_app_config") or {}
        built = application["deployments"] or [one for owner, one in known if owner == name]
        if is_name(name) and (is_model(config) or MODEL_NAME in built):
            yield name, deployed(application, MODEL_NAME, config.get("args"))


def deployed_pools(details: Details) -> dict[str, Deployed]:
    pools = {}
    for name, application in details.get("applications", {}).items():
        config = application.get("deployed_app_config") or {}
        is_built = POOL_NAME in application["deployments"]
        if application["status"] != "DELETING" and (is_built or is_pool(config)):
            pools[name] = deployed(application, POOL_NAME, config.get("args"))
    return pools


def deployed_ingress(details: Details, application: str) -> Deployed:
    return deployed(details["applications"][application], INGRESS_NAME)


def deployed(application: Mapping[str, Any], name: str, asked: object = None) -> Deployed:
    deployment = application["deployments"].get(name)
    reporter = deployment or application
    failure = cause_in(reporter["message"]) if _has_failed(reporter) else None
    if deployment is None:
        return Deployed(application["name"], name, asked, failure=failure)
    revision = deployment["target_version"]
    replicas = {
        one["replica_id"]: ServeReplica(
            one["state"], one.get("node_id"), one["version"] == revision
        )
        for one in deployment["replicas"]
    }
    unplaced = "to be scheduled" in deployment["message"] and not failure
    lacking = deployment["required_resources"] if unplaced else {}
    # The builder leaves the checked keys there, since `serve.run` keeps no config.
    keys = deployment["deployment_config"].get("user_config") or asked
    updating = deployment["status"] == "UPDATING"
    is_retrying = updating and deployment["message"].startswith("A replica failed to start")
    last_error = cause_in(deployment["message"]) if is_retrying else None
    return Deployed(
        application["name"], name, keys, revision, replicas, failure, updating, lacking, last_error
    )


def _has_failed(reporter: Mapping[str, Any]) -> bool:
    """Outside a deploy, as when a sleeping model wakes, Serve calls failed starts UNHEALTHY."""
    if reporter["status"] == "UNHEALTHY":
        return reporter.get("status_trigger") == "REPLICA_STARTUP_FAILED"
    return bool(reporter["status"] == "DEPLOY_FAILED")


def cause_in(message: str) -> str:
    """From Serve's message, which is mostly stack traces."""
    message = _COLOUR.sub("", message).strip()
    if _OUR_ERROR in message:
        return "; ".join(message.rpartition(_OUR_ERROR)[2].partition(": ")[2].splitlines())
    if re.search(r"(?i)out of memory|low on memory|OOM kill.* worker was killed", message):
        return "Ray ended its process, since the node ran out of memory."
    if re.search(r"actor (died|is dead)|ActorDiedError", message):
        return (
            "Its process died as it started: it crashed, or the system ended it for lack of "
            "memory. The replicas' logs may say more."
        )
    return message.rpartition("\n")[2].strip()
