"""Where a Serve config holds models: in the ingress's `args.models`, an application each, or pools.

These functions take the config's `applications` unchecked, and pass over what has the wrong shape.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError

from modelyard.config.mistakes import Location
from modelyard.config.schema import Limits, ModelConfig, section

IMPORT_PATHS = ("modelyard.app:build", "modelyard.app.build")
MODEL_IMPORT_PATHS = ("modelyard.app:model", "modelyard.app.model")
POOL_IMPORT_PATHS = ("modelyard.app:pool", "modelyard.app.pool")
# Deployments' names. No model's name can start with an underscore.
INGRESS_NAME = "_ingress"
MODEL_NAME = "_model"
POOL_NAME = "_pool"
# In `controller_options`, this variable names a function for Serve's controller to call.
CALLBACK_VARIABLE = "RAY_SERVE_CONTROLLER_CALLBACK_IMPORT_PATH"
CALLBACK = "modelyard.controller.set_up"
# There too, this one gives the address of a cluster that this one is to replace.
LIVE_URL_VARIABLE = "MODELYARD_LIVE_URL"


class ModelEntry(NamedTuple):
    name: Any
    keys: Any
    location: Location
    """Of `keys`, from the top of the config."""
    application: dict[str, Any]

    @property
    def stands_alone(self) -> bool:
        return not is_ingress(self.application)

    @property
    def deployment(self) -> str:
        if is_pool(self.application):
            return POOL_NAME
        return MODEL_NAME if self.stands_alone else str(self.name)


def is_ingress(application: object) -> bool:
    return isinstance(application, dict) and application.get("import_path") in IMPORT_PATHS


def is_model(application: object) -> bool:
    return isinstance(application, dict) and application.get("import_path") in MODEL_IMPORT_PATHS


def is_pool(application: object) -> bool:
    return isinstance(application, dict) and application.get("import_path") in POOL_IMPORT_PATHS


def is_ours(application: object) -> bool:
    return is_ingress(application) or is_model(application) or is_pool(application)


def pool_label(pool: str) -> str:
    """Stands for a pool where a model's name is expected. No model's name has a colon."""
    return f"pool:{pool}"


def model_application(name: str, keys: Any) -> dict[str, Any]:
    return {"name": name, "route_prefix": None, "import_path": MODEL_IMPORT_PATHS[0], "args": keys}


def model_entries(applications: Sequence[Any]) -> Iterator[ModelEntry]:
    """Those of the first ingress, then those that stand alone. A name may come twice."""
    for index, ingress in [pair for pair in enumerate(applications) if is_ingress(pair[1])][:1]:
        for name, keys in section(ingress.get("args"), "models").items():
            yield ModelEntry(name, keys, ("applications", index, "args", "models", name), ingress)
    yield from _whole_applications(applications, is_model)


def pool_entries(applications: Sequence[Any]) -> Iterator[ModelEntry]:
    """Each pool as a whole."""
    return _whole_applications(applications, is_pool)


def pooled_entries(applications: Sequence[Any]) -> Iterator[ModelEntry]:
    """The models that pools list in `models`."""
    for pool in pool_entries(applications):
        for name, own in section(pool.keys, "models").items():
            keys = section(pool.keys, "each") | own if isinstance(own, dict) else own
            yield ModelEntry(name, keys, (*pool.location, "models", name), pool.application)


def pooled_keys(applications: Sequence[Any], ingress_args: object) -> dict[Any, Any]:
    """For checking pipelines. A subfolder may come at any time, so it may have any name."""
    keys = {entry.name: entry.keys for entry in pooled_entries(applications)}
    pools = (pool.keys for pool in pool_entries(applications) if isinstance(pool.keys, dict))
    if any(pool.get("source") for pool in pools):
        return dict.fromkeys(called_models(ingress_args)) | keys
    return keys


def called_models(ingress_args: object) -> dict[str, Location]:
    """Those that pipelines name, and a place within `args` that does."""
    return {
        step["model"]: ("pipelines", name, "steps", step_name, "model")
        for name, pipeline in section(ingress_args, "pipelines").items()
        for step_name, step in section(pipeline, "steps").items()
        if isinstance(step, dict) and isinstance(step.get("model"), str)
    }


def _whole_applications(
    applications: Sequence[Any], is_wanted: Callable[[object], bool]
) -> Iterator[ModelEntry]:
    for index, application in enumerate(applications):
        if is_wanted(application) and isinstance(name := application.get("name"), str):
            where = ("applications", index, "args")
            yield ModelEntry(name, application.get("args", {}), where, application)


def valid_model(keys: object) -> ModelConfig | None:
    with suppress(ValidationError):
        return ModelConfig.model_validate(keys)
    return None


def limits_in(applications: Sequence[Any]) -> Limits | None:
    """The first ingress's, if there is one and they are valid."""
    for ingress in filter(is_ingress, applications):
        with suppress(ValidationError):
            return Limits.model_validate(section(ingress.get("args"), "limits"))
        break
    return None
