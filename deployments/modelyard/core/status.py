"""What is known of a model and its replicas."""

from dataclasses import dataclass, field
from typing import Literal

ReplicaState = Literal["loading", "ready", "failed"]


@dataclass(frozen=True)
class Measured:
    """One measure of how two answers differ, over `count` of them."""

    worst: float
    total: float
    count: int


@dataclass(frozen=True)
class ShadowStatus:
    """Its counts are of requests, since the candidate was loaded."""

    version: int
    percent: float
    error: str | None = None
    """Why no copies are made."""
    agreed: int = 0
    differed: int = 0
    failed: int = 0
    undecided: int = 0
    """Both answers were empty, or all NaN."""
    dropped: int = 0
    measures: dict[str, dict[str, Measured]] = field(default_factory=dict)
    """By task and name."""
    last_failure: str | None = None
    """The kind of error alone: a message may quote the request."""


@dataclass(frozen=True)
class CaptureStatus:
    written: int = 0
    dropped: int = 0
    failed: int = 0
    error: str | None = None
    """Why a request was not written, until one is again."""


@dataclass(frozen=True)
class HostStatus:
    """A model within one process."""

    state: ReplicaState = "loading"
    activity: str | None = None
    """What a load in progress is doing."""
    error: str | None = None
    """May be set while ready: a new version failed, or a GPU goes unused."""
    device: str | None = None
    versions: list[int] = field(default_factory=list)
    failed_versions: dict[int, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """About versions that do answer: a part of the checkpoint is unused, or batching is off."""
    tasks: tuple[str, ...] = ()
    """What a request that names no version can ask for, the most particular first."""
    context: int | None = None
    """Of a language model, in tokens."""
    shadow: ShadowStatus | None = None
    capture: CaptureStatus | None = None

    @property
    def all_warnings(self) -> list[str]:
        """A shadow or a capture that does not work is no error of the model's."""
        parts = {"Shadow": self.shadow, "Capture": self.capture}
        faults = (f"{name}: {one.error}" for name, one in parts.items() if one and one.error)
        return [*self.warnings, *faults]


@dataclass(frozen=True)
class ReplicaStatus:
    node: str
    pid: int
    host: HostStatus


@dataclass(frozen=True)
class ChangeStatus:
    """A new config for a model that still answers as it did before."""

    state: Literal["loading", "unschedulable", "failed"]
    error: str | None = None


@dataclass(frozen=True)
class ModelStatus:
    type: str
    state: ReplicaState | Literal["sleeping", "starting", "unschedulable"]
    error: str | None
    replicas: list[ReplicaStatus]
    revision: str | None = None
    """Serve's name for the config that it has been asked to run."""
    change: ChangeStatus | None = None
    pool: str | None = None
    memory_bytes: int | None = None
    """What a pool's model took as it loaded."""
    history: tuple[str, ...] = ()
    """Warnings that outlast a replica's holding it."""

    @property
    def warnings(self) -> list[str]:
        own = (text for one in self.replicas for text in one.host.all_warnings)
        return list(dict.fromkeys([*own, *self.history]))

    @property
    def ready_host(self) -> HostStatus | None:
        return next((one.host for one in self.replicas if one.host.state == "ready"), None)

    @property
    def versions(self) -> list[int]:
        return sorted({version for replica in self.replicas for version in replica.host.versions})


@dataclass(frozen=True)
class PooledModel:
    """One that a pool's replica holds, or is loading."""

    host: HostStatus
    pid: int
    bytes: int


@dataclass(frozen=True)
class PoolReport:
    """What one replica of a pool knows. It names no model that is merely asleep."""

    models: dict[str, PooledModel]
    errors: dict[str, str]
    lost_states: dict[str, str]
    """Both by model."""
    error: str | None
    warnings: list[str]


@dataclass(frozen=True)
class PoolStatus:
    deployment: ModelStatus
    """Of its replicas, as if they held one model."""
    max_memory: int | None
    memory_bytes: int
    models: int
    loaded: int
