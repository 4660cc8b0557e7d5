"""What the user sees: a line for each step of each model, then the address and a request."""

import json
import shlex
import time
from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.text import Text

from modelyard.cli.status import COLOURS, IN_PROGRESS, doing, step_of
from modelyard.cli.terminal import printable
from modelyard.config.schema import ClusterConfig, ModelConfig


class Report:
    """A context manager. On a terminal, its last line spins and shows how far downloads are."""

    def __init__(self, config: ClusterConfig) -> None:
        self._config = config
        self._console = Console(highlight=False, soft_wrap=True)
        self._spinner = self._console.status("Starting Ray")
        self._width = max(map(len, config.models), default=0)
        self._started = time.monotonic()
        self._steps: dict[str, tuple[str, str | None]] = {}
        self._warned: set[str] = set()

    def __enter__(self) -> "Report":
        self._spinner.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._spinner.stop()

    def say(self, message: str, style: str = "") -> None:
        self._console.print(Text(message, style))

    def warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                self.say(printable(warning), "yellow")

    def show_progress(self, models: Mapping[str, Any]) -> None:
        """Of a pool's models, which come and go all the time, only the failures are shown."""
        for name, model in models.items():
            if model.get("pool"):
                self._steps.pop(name, None)
                self.warn([f"{name}: {model['error']}"] if model["error"] else ())
        models = {name: model for name, model in models.items() if not model.get("pool")}
        for name in self._steps.keys() - models.keys():
            del self._steps[name]
            self._show_step(name, {"state": "removed", "error": None, "replicas": []})
        for name, model in models.items():
            step = step_of(doing(model)), model["error"]
            # A model that failed is retried, so show nothing more until it loads.
            has_failed = name in self._steps and self._steps[name][0] == "failed"
            if self._steps.get(name) != step and not (has_failed and model["state"] in IN_PROGRESS):
                self._steps[name] = step
                self._show_step(name, model)
        busy = [f"{name}: {doing(m)}" for name, m in models.items() if m["state"] in IN_PROGRESS]
        self._spinner.update(Text(", ".join(busy), no_wrap=True, overflow="ellipsis"))

    def show_address(self, url: str, models: Mapping[str, Any], needs_key: bool) -> None:
        self._spinner.stop()
        self.say(f"\nServing at {url}/", "bold")
        usable = [
            name
            for state in ("ready", "sleeping")
            for name in self._config.models
            if name in models and models[name]["state"] == state
        ]
        pooled = (n for n, one in models.items() if one.get("pool") and one["state"] != "failed")
        requests = [_request(name, self._config.models[name]) for name in usable]
        if requests := requests or [(f"/v1/models/{name}/metadata", None) for name in pooled]:
            path, body = next((request for request in requests if request[1]), requests[0])
            key = ' -H "Authorization: Bearer $KEY"' if needs_key else ""
            data = f" -d {shlex.quote(json.dumps(body))}" if body else ""
            self.say(f"Try:\n  curl {shlex.quote(url + path)}{key}{data}")

    def _show_step(self, name: str, model: Mapping[str, Any]) -> None:
        details = {
            "ready": "".join(f" on {printable(r['device'])}" for r in _ready(model)[:1]),
            "sleeping": " until its first request",
        }
        text = doing(model) + details.get(model["state"], "")
        if model.get("max_memory"):
            text += f", with {model['models']:,} models that load at their first request"
        if model["error"]:
            text += f": {printable(model['error'])}"
        text += "".join(f". {printable(one).rstrip('.')}" for one in model.get("warnings", ()))
        elapsed = f"{time.monotonic() - self._started:4.0f} s  "
        line = (elapsed, "dim"), f"{name:{self._width}}  ", (text, COLOURS.get(model["state"], ""))
        self._console.print(Text.assemble(*line))


def _ready(model: Mapping[str, Any]) -> list[Any]:
    return [one for one in model["replicas"] if one["state"] == "ready" and one["device"]]


def _request(name: str, model: ModelConfig) -> tuple[str, dict[str, object] | None]:
    """A graph's inputs are unknown until it loads, so for most this asks for the metadata."""
    if model.runtime.kind == "language":
        prompt = model.runtime.example_prompt or "Once upon a time"
        return "/v1/completions", {"model": name, "prompt": prompt}
    if model.runtime.usually_embeds:
        texts = {"query": "How old are you?", "candidates": ["What is your age?", "It is raining."]}
        return "/v1/similarity", {"model": name, **texts}
    if model.source == "example://banking77":
        return "/v1/classify", {"model": name, "input": "My new card has not arrived", "top_k": 2}
    return f"/v1/models/{name}/metadata", None
