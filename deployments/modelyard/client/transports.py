"""Choosing the way to a cluster. Both ways take a method as its function in `exchanges`."""

import os
from typing import TYPE_CHECKING, Any, TypeAlias

from modelyard.client.connection import DEFAULT_URL, URL_VARIABLE, Connection
from modelyard.client.over_http import OverHttp

if TYPE_CHECKING:
    from ray.serve.handle import DeploymentHandle

    from modelyard.client.over_handle import OverHandle

Target: TypeAlias = "str | DeploymentHandle[Any] | None"


def transport_to(
    target: Target, api_key: str | None, timeout: float | None
) -> "OverHttp | OverHandle":
    if target is None:
        target = os.environ.get(URL_VARIABLE) or DEFAULT_URL
    if isinstance(target, str):
        return OverHttp(Connection(target, api_key, timeout))
    # Only here, since importing Ray takes seconds.
    from modelyard.client.over_handle import OverHandle

    return OverHandle(target, timeout)
