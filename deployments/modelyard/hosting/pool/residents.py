"""The models that a pool has loaded, in the order of their last use."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from modelyard.core.status import PooledModel
from modelyard.hosting.pool.catalog import Entry
from modelyard.hosting.pool.process import WorkerProcess
from modelyard.hosting.pool.wire import Order


@dataclass(eq=False)
class Resident:
    order: Order
    entry: Entry
    worker: WorkerProcess
    status: PooledModel
    is_stateful: bool
    has_state: bool = False
    """A request has changed it, so loading it again would change its answers."""
    open_calls: int = 0

    @property
    def name(self) -> str:
        return self.order.name


class Residents:
    def __init__(self, unload: Callable[[Resident], None]) -> None:
        """`unload` is given a retired model once its last call has ended."""
        self.serving: OrderedDict[str, Resident] = OrderedDict()
        self.retiring: set[Resident] = set()
        self.requests: Counter[str] = Counter()
        """Open ones by model, with those that wait for its load."""
        self.bytes = 0
        self._unload = unload

    def __iter__(self) -> Iterator[Resident]:
        return iter([*self.serving.values(), *self.retiring])

    def add(self, resident: Resident) -> None:
        if predecessor := self.serving.get(resident.name):
            self.retire(predecessor)
        self.serving[resident.name] = resident
        self.bytes += resident.status.bytes

    def borrow(self, resident: Resident) -> None:
        resident.open_calls += 1
        self.serving.move_to_end(resident.name)

    def give_back(self, resident: Resident) -> None:
        resident.open_calls -= 1
        if resident in self.retiring:
            self._unload_if_idle(resident)
        elif self.serving.get(resident.name) is resident:
            self.serving.move_to_end(resident.name)

    def retire(self, resident: Resident) -> None:
        """It takes no more calls."""
        if self.serving.get(resident.name) is resident:
            del self.serving[resident.name]
            self.retiring.add(resident)
            self._unload_if_idle(resident)

    def evictable(self) -> list[Resident]:
        """The least recently used first."""
        return [one for one in self.serving.values() if not one.has_state]

    def evict_idle(self, most_bytes: float, spared: str) -> int:
        """Until the rest fit, if they can. Gives how many went."""
        count = 0
        for resident in self.evictable() if self.bytes > most_bytes else ():
            is_idle = not self.requests[resident.name] and resident.name != spared
            if self.bytes > most_bytes and is_idle:
                self.retire(resident)
                count += 1
        return count

    def _unload_if_idle(self, resident: Resident) -> None:
        if not resident.open_calls:
            self.retiring.remove(resident)
            self.bytes -= resident.status.bytes
            self._unload(resident)
