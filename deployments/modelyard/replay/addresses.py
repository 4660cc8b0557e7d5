"""What a side's spelling means: `NAME`, `NAME@VERSION`, or a model's URL on another server."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from modelyard.client.connection import KEY_VARIABLE, Connection, Unreachable, parse_url
from modelyard.config.schema import is_name
from modelyard.core.errors import ConfigError, Unauthorized
from modelyard.protocols.wire.keys import first_key
from modelyard.replay.cluster import ClusterModel
from modelyard.replay.multi_model_server import HandlerModel
from modelyard.replay.open_inference import OpenInferenceModel
from modelyard.replay.side import Side
from modelyard.replay.tf_serving import TfServingModel

_TF_SERVING = re.compile(
    r"(?P<model>(?P<base>.*)/v1/models/[^/:]+)(?P<choice>/versions/[0-9]+|/labels/[^/:]+|)"
    r"(?::(?P<method>predict|classify|regress)|/metadata)?"
)
_OPEN_INFERENCE = re.compile(
    r"(?P<root>(?P<base>.*)/v2)/models/(?P<model>[^/]+)(?:/versions/(?P<version>[^/]+))?(?:/infer)?"
)
_HANDLER = re.compile(
    r"(?P<base>.*?)/(?:predictions/[^/]+|models/[^/]+/invoke|(?:endpoints/[^/]+/)?invocations"
    r"|[^/]+/predict)"
)
_FORMS = """Give NAME, NAME@VERSION, or a model's own URL:
  TF Serving          http://HOST:8501/v1/models/NAME[/versions/N]
  Triton              http://HOST:8000/v2/models/NAME[/versions/N]
  multi-model-server  http://HOST:8080/predictions/NAME"""


@contextmanager
def open_side(spelling: str, cluster_url: str, timeout: float) -> Iterator[Side]:
    is_url = "/" in spelling or ":" in spelling
    if not is_url and not is_name(spelling[:100]):
        raise ConfigError(f"{spelling!r} is no model's name. {_FORMS}")
    cluster = parse_url(cluster_url)
    url = parse_url(spelling) if is_url else cluster
    root = str(url.copy_with(raw_path=b"/", fragment=None)) if is_url else cluster_url
    key = os.environ.get(KEY_VARIABLE) or first_key()
    # The cluster's key is not for another server's eyes.
    is_cluster = not is_url or _is_within(url, cluster)
    with Connection(root, key, timeout, sends_key=is_cluster) as connection:
        try:
            side = _other_server(connection, url) if is_url else ClusterModel(connection, spelling)
        except Unreachable as error:
            remedy = "Check its HTTP port." if is_url else "Start the cluster, or pass --url."
            raise Unreachable(f"{error} {remedy}") from None
        except Unauthorized:
            where = f"in {KEY_VARIABLE}" if is_cluster else "in its URL, as USER:PASSWORD@HOST"
            raise Unauthorized(f"{_origin(url)} needs valid credentials {where}.") from None
        yield side


def _is_within(url: httpx.URL, cluster: httpx.URL) -> bool:
    """One proxy may have both servers behind it, each under a path of its own."""
    path, base = (one.raw_path.decode().partition("?")[0].rstrip("/") for one in (url, cluster))
    match = (
        _TF_SERVING.fullmatch(path) or _OPEN_INFERENCE.fullmatch(path) or _HANDLER.fullmatch(path)
    )
    return _origin(url) == _origin(cluster) and match is not None and match["base"] == base


def _other_server(connection: Connection, url: httpx.URL) -> Side:
    path, mark, query = url.raw_path.decode().partition("?")
    origin, path = _origin(url), path.rstrip("/")
    if not query and (match := _TF_SERVING.fullmatch(path)):
        method = match["method"] or "predict"
        return TfServingModel(connection, origin, match["model"], match["choice"], method)
    if not query and (match := _OPEN_INFERENCE.fullmatch(path)):
        return OpenInferenceModel(connection, origin, *match.group("root", "model", "version"))
    if re.search(r"/predictions/[^/]+/", path):
        raise ConfigError(
            f"{origin}{path} names no version: that server passes over whatever follows the "
            "model's name. End the URL there."
        )
    if match := _HANDLER.fullmatch(path):
        return HandlerModel(connection, origin, match["base"], path + mark + query)
    raise ConfigError(f"{origin}{path}{mark} is no model's address. {_FORMS}")


def _origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"
