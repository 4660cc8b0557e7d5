"""A model's loaded versions. One that is replaced is closed after its last request."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from modelyard.sources.versions import Version

_POLL_SECONDS = 0.05

Model = TypeVar("Model")


@dataclass(eq=False)
class LoadedVersion(Generic[Model]):
    model: Model
    runtime: Any
    version: Version
    warnings: list[str]
    is_candidate: bool
    leases: int = 0


class Lease(Generic[Model]):
    """A class, since every call takes one, and `contextmanager` costs several times as much."""

    def __init__(self, lock: threading.Lock, choose: Callable[[], LoadedVersion[Model]]) -> None:
        self._lock, self._choose = lock, choose

    def __enter__(self) -> Model:
        with self._lock:
            self._held = self._choose()
            self._held.leases += 1
        return self._held.model

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._held.leases -= 1


class Leases(Generic[Model]):
    """One thread at a time changes the versions; any may lease them."""

    def __init__(self) -> None:
        self.serving: dict[int, LoadedVersion[Model]] = {}
        """Replaced whole, so that other threads can read it."""
        self._retired: list[LoadedVersion[Model]] = []
        self._lock = threading.Lock()

    @property
    def is_lent(self) -> bool:
        """A shadow's candidate does not count: it may hang, and `close` does not wait for it."""
        with self._lock:
            return any(loaded.leases and not loaded.is_candidate for loaded in self.every())

    def every(self) -> list[LoadedVersion[Model]]:
        return [*self.serving.values(), *self._retired]

    def lease(self, choose: Callable[[], LoadedVersion[Model]]) -> Lease[Model]:
        """No version is replaced while `choose` runs."""
        return Lease(self._lock, choose)

    @contextmanager
    def hold(self, choose: Callable[[], list[LoadedVersion[Model]]]) -> Iterator[list[Model]]:
        """The same, for several."""
        with self._lock:
            held = choose()
            for loaded in held:
                loaded.leases += 1
        try:
            yield [loaded.model for loaded in held]
        finally:
            with self._lock:
                for loaded in held:
                    loaded.leases -= 1

    def set_serving(self, serving: dict[int, LoadedVersion[Model]]) -> None:
        with self._lock:
            self._retired += [old for n, old in self.serving.items() if serving.get(n) is not old]
            self.serving = serving

    def close_retired(self) -> None:
        with self._lock:
            unused = [loaded for loaded in self._retired if not loaded.leases]
            self._retired = [loaded for loaded in self._retired if loaded.leases]
        for loaded in unused:
            loaded.runtime.close()

    def close(self) -> None:
        self.set_serving({})
        for loaded in self._retired:
            if loaded.is_candidate and loaded.leases:
                threading.Thread(target=_close_when_unused, args=[loaded], daemon=True).start()
            else:
                loaded.runtime.close()
        self._retired = []


def _close_when_unused(loaded: LoadedVersion[Any]) -> None:
    while loaded.leases:
        time.sleep(_POLL_SECONDS)
    loaded.runtime.close()
