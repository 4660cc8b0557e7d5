"""Keeps the right versions of one model loaded, and lends them to requests."""

import logging
import math
import random
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from modelyard.config.schema import Limits, ModelConfig
from modelyard.core.calls import VersionChoice
from modelyard.core.errors import LoadError, ModelUnavailable, summarize
from modelyard.core.status import HostStatus
from modelyard.core.versions import ONLY_VERSION, resolve_label, unknown_version
from modelyard.hosting.leases import Leases, LoadedVersion
from modelyard.hosting.loading import load_runtime
from modelyard.hosting.traits import Traits, shared_traits
from modelyard.sources.uri import redact
from modelyard.sources.versions import Version, list_versions, octal_warnings

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 5.0
LAST_RETRY_SECONDS = 60.0
UNUSED_GPU = (
    "It was given a GPU but runs on the CPU, because {framework} cannot use one here. "
    "Run `pip install 'modelyard[cuda]'` and install NVIDIA's driver, or set `gpus: 0`."
)

Model = TypeVar("Model")


class _Refused(LoadError):
    """The same files would be refused again, so they are not retried."""


@dataclass(frozen=True)
class _Failure:
    version: Version
    message: str
    delay_seconds: float
    retry_at: float


class ModelHost(Generic[Model]):
    """One thread at a time calls `refresh`; any may call `lease`."""

    def __init__(
        self,
        name: str,
        config: ModelConfig,
        limits: Limits,
        wrap: Callable[[int, Any], Model],
        *,
        gpu: float = 0,
        report: Callable[[HostStatus], None] = lambda status: None,
        traits: Callable[[Model], Traits] = lambda model: Traits(),
    ) -> None:
        """`wrap` makes what is lent out from a version's number and its runtime."""
        self._name, self._config, self.limits = name, config, limits
        self._candidate = config.candidate
        self._wrap, self._gpu, self._report, self._traits = wrap, gpu, report, traits
        self._leases = Leases[Model]()
        self._failures: dict[int, _Failure] = {}
        self._last_listing: dict[int, Version] | None = None
        self.status = HostStatus()
        report(self.status)

    @property
    def name(self) -> str:
        return self._name

    @property
    def models(self) -> list[Model]:
        return [loaded.model for loaded in self._serving.values()]

    @property
    def is_lent(self) -> bool:
        return self._leases.is_lent

    @property
    def _serving(self) -> dict[int, LoadedVersion[Model]]:
        return self._leases.serving

    def why_absent(self, number: int) -> str | None:
        """For the shadow's version. Any thread may ask."""
        if number in self._serving:
            return None
        if failure := self._failures.get(number):
            return f"Version {number} is not loaded: {failure.message}"
        if number in (self._last_listing or ()):
            return f"Version {number} has not loaded yet."
        return f"Version {number} is not in {redact(self._config.source)}."

    def lease(self, choice: VersionChoice) -> AbstractContextManager[Model]:
        """A version that stays loaded until the block ends, even if it is replaced meanwhile."""
        return self._leases.lease(lambda: self._serving[self._choose(choice)])

    def hold(self, model: Model | None = None) -> AbstractContextManager[list[Model]]:
        """Keeps a leased model loaded for longer, or else all of them, the replaced ones too."""
        return self._leases.hold(
            lambda: [one for one in self._leases.every() if model is None or one.model is model]
        )

    def refresh(self) -> None:
        """Load what is new, try again what failed, and release what was replaced."""
        try:
            listing = list_versions(self._config.source)
        except Exception as error:
            self._publish(summarize(error))
            return
        if not listing and not self._was_versioned():
            listing = {ONLY_VERSION: Version(self._config.source, "")}
        wanted = self._load_wanted(listing)
        self._last_listing = listing
        self._failures = {n: failure for n, failure in self._failures.items() if n in wanted}
        # Until another version works, the old one stays, even if its files are gone.
        if wanted & self._live():
            kept = (wanted | self._config.pinned_versions) & self._serving.keys()
            self._leases.set_serving({number: self._serving[number] for number in kept})
        self._leases.close_retired()
        self._publish(self._what_is_missing(listing, wanted - {self._candidate}))

    def renew_warnings(self) -> None:
        """For an owner that does not go on calling `refresh`."""
        self._set_status(replace(self.status, warnings=self._warnings()))

    def close(self) -> None:
        self._leases.close()

    def _live(self) -> set[int]:
        """The loaded versions that may answer a request that names none."""
        return {number for number in self._serving if number != self._candidate}

    def _what_is_missing(self, listing: dict[int, Version], wanted: set[int]) -> str | None:
        source = redact(self._config.source)
        if listing.keys() == {self._candidate}:
            return f"Only the shadow's version is in {source}. To make it live, remove `shadow`."
        if not wanted:
            return f"No version that `versions` asks for is in {source}."
        if not (missing := self._config.named_versions - listing.keys()):
            return None
        number = max(missing - self._serving.keys() or missing)
        effect = (
            "It stays loaded, but a new replica will lack it"
            if number in self._serving
            else "Other versions get its share of the traffic"
        )
        return f"The config names version {number}, which is not in {source}. {effect}."

    def _was_versioned(self) -> bool:
        return any(loaded.version.stamp for loaded in self._serving.values())

    def _load_wanted(self, listing: dict[int, Version]) -> set[int]:
        policy, wanted, working = self._config.versions, set(), 0
        for number in self._config.live_versions(listing):
            enough = policy.latest is not None and working >= policy.latest
            if enough and number not in self._config.pinned_versions:
                continue
            wanted.add(number)
            if self._load_is_due(number, listing[number]):
                self._try_load(number, listing[number])
            working += number in self._serving
        if (candidate := self._candidate) in listing:
            wanted.add(candidate)
            if self._load_is_due(candidate, listing[candidate]):
                self._try_load(candidate, listing[candidate])
        return wanted

    def _load_is_due(self, number: int, version: Version) -> bool:
        if number in self._serving and self._serving[number].version == version:
            return False
        if (failure := self._failures.get(number)) and failure.version == version:
            return time.monotonic() >= failure.retry_at
        # Files that changed since the last look may still be being copied.
        return self._last_listing is None or self._last_listing.get(number) == version

    def _try_load(self, number: int, version: Version) -> None:
        started = time.monotonic()
        try:
            loaded = self._load(number, version)
        except Exception as error:
            self._record_failure(number, version, error)
            return
        self._failures.pop(number, None)
        self._leases.set_serving({**self._serving, number: loaded})
        seconds = time.monotonic() - started
        logger.info(
            "%s version %d is ready on %s, after %.1f s.",
            *(self._name, number, loaded.runtime.device, seconds),
        )

    def _load(self, number: int, version: Version) -> LoadedVersion[Model]:
        warnings: list[str] = []
        runtime = load_runtime(
            *(self._config, version.source, self.limits, self._gpu),
            *(self._show_activity, warnings.append),
        )
        try:
            model = self._wrap(number, runtime)
            self._check_successor(number, model)
        except BaseException:
            runtime.close()
            raise
        return LoadedVersion(model, runtime, version, warnings, number == self._candidate)

    def _check_successor(self, number: int, model: Model) -> None:
        """Its folder may be half copied, with a graph that loads and no vocabulary yet."""
        if number == self._candidate:
            if self._is_only_shadowing(number) and self._traits(model).is_stateful:
                raise _Refused("A stateful or random model cannot be a shadow", "Remove `shadow`.")
            return
        newest = max(self._live(), default=None)
        is_asked_for = number in self._config.named_versions and number not in self._serving
        if newest is None or number < newest or is_asked_for:
            return
        own = self._traits(model).abilities
        before = self._traits(self._serving[newest].model).abilities
        if lost := [ability for ability in before if ability not in own]:
            step = "give it a new number, and name that" if number == newest else "name it"
            raise LoadError(
                f"Unlike version {newest} as it was loaded, it cannot {', nor '.join(lost)}",
                f"Finish copying its files. If that is meant, {step} in `versions`.",
            )

    def _is_only_shadowing(self, number: int) -> bool:
        """Then its trouble is the shadow's, and not the model's."""
        return number == self._candidate and number not in self._config.named_versions

    def _record_failure(self, number: int, version: Version, error: Exception) -> None:
        foreseen = isinstance(error, LoadError)
        remedy = f"Check that `source` holds a model of type {self._config.type}."
        message = str(error if foreseen else LoadError(summarize(error), remedy))
        if isinstance(error, _Refused):
            self._failures[number] = _Failure(version, message, FIRST_RETRY_SECONDS, math.inf)
            logger.error("%s version %d is refused: %s", self._name, number, message)
            return
        last = self._failures.get(number)
        delay = min(2 * last.delay_seconds, LAST_RETRY_SECONDS) if last else FIRST_RETRY_SECONDS
        self._failures[number] = _Failure(version, message, delay, time.monotonic() + delay)
        logger.error(
            "%s version %d failed to load, and is tried again in %.0f s: %s",
            *(self._name, number, delay, message),
            exc_info=not foreseen,
        )

    def _choose(self, choice: VersionChoice) -> int:
        if not self._serving:
            raise self._unavailable(self.status.error)
        if choice is None:
            weights = {n: w for n, w in self._config.version_weights.items() if w}
            if numbers := [number for number in weights if number in self._serving]:
                return random.choices(numbers, [weights[number] for number in numbers])[0]
            if not (live := self._live()):
                raise self._unavailable(self.status.error)
            return max(live)
        number = resolve_label(self._name, self._config.labels, choice)
        if number in self._serving:
            return number
        if failure := self._failures.get(number):
            raise self._unavailable(failure.message)
        raise unknown_version(self._name, number, sorted(self._serving))

    def _unavailable(self, reason: str | None) -> ModelUnavailable:
        return ModelUnavailable(f"Model {self._name!r} failed to load: {reason}")

    def _show_activity(self, activity: str) -> None:
        if activity != self.status.activity:
            logger.info("%s: %s", self._name, activity)
            self._set_status(replace(self.status, activity=activity))

    def _publish(self, error: str | None) -> None:
        failed = {n: f.message for n, f in self._failures.items() if not self._is_only_shadowing(n)}
        device = next((loaded.runtime.device for loaded in self._serving.values()), None)
        error = error or (failed[max(failed)] if failed else None)
        if not error and self._gpu and device and not device.startswith("gpu"):
            error = UNUSED_GPU.format(framework=self._config.runtime.framework)
            if error != self.status.error:
                logger.warning("%s: %s", self._name, error)
        tasks, context = shared_traits([self._traits(model) for model in self._default_models()])
        self._set_status(
            HostStatus(
                state="ready" if self._live() else "failed",
                error=error or (None if self._live() else "Its files are still changing."),
                device=device,
                versions=sorted(self._serving),
                failed_versions=failed,
                warnings=self._warnings(),
                tasks=tasks,
                context=context,
            )
        )

    def _default_models(self) -> list[Model]:
        """Those that a request may get if it names no version."""
        weights = self._config.version_weights
        if weighted := [loaded.model for n, loaded in self._serving.items() if weights.get(n)]:
            return weighted
        return [self._serving[self._choose(None)].model] if self._live() else []

    def _warnings(self) -> list[str]:
        warnings = [
            f"Version {number}: {warning}" if loaded.version.stamp else warning
            for number, loaded in sorted(self._serving.items())
            for warning in (*loaded.warnings, *self._traits(loaded.model).warnings)
        ]
        warnings += octal_warnings(self._config.named_versions, self._last_listing or {})
        for warning in warnings:
            if warning not in self.status.warnings:
                logger.warning("%s: %s", self._name, warning)
        return warnings

    def _set_status(self, status: HostStatus) -> None:
        if status != self.status:
            self.status = status
            self._report(status)
