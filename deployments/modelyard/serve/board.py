"""Notes that replicas leave in Ray's key-value store. One counts for as long as its author lives.

Reading asks no replica anything, so it wakes no sleeping model, waits for no busy one, and shows
one that is still in its constructor. Both directions block on Ray's control plane.
"""

import pickle
from typing import Generic, TypeVar

import ray
from ray import serve
from ray.experimental import internal_kv

_NAMESPACE = b"modelyard"

Note = TypeVar("Note")


class Board(Generic[Note]):
    """Made inside a replica, and then usable from any of its threads."""

    def __init__(self, topic: str) -> None:
        context = serve.get_replica_context()
        self._prefix = f"{topic}\n{context.app_name}\n"
        actor = ray.get_runtime_context().get_actor_name()
        self._key = f"{self._prefix}{context.deployment}\n{context.replica_id.unique_id}\n{actor}"

    def post(self, note: Note) -> None:
        internal_kv._internal_kv_put(self._key, pickle.dumps(note), namespace=_NAMESPACE)

    def read(self) -> list[tuple[str, str, Note]]:
        """Each living replica's deployment, id and note."""
        # Keys before actors: an actor that starts in between must not be taken for dead.
        keys = internal_kv._internal_kv_list(self._prefix, namespace=_NAMESPACE)
        alive = set(ray.util.list_named_actors())
        notes = []
        for key in sorted(keys):
            *_, deployment, replica, actor = key.decode().split("\n")
            if actor not in alive:
                internal_kv._internal_kv_del(key, namespace=_NAMESPACE)
            elif note := internal_kv._internal_kv_get(key, namespace=_NAMESPACE):
                notes.append((deployment, replica, pickle.loads(note)))
        return notes
