"""A model that records can be sent to."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from modelyard.client.connection import Connection
from modelyard.client.exchanges import Exchange
from modelyard.core.errors import InferenceFailed, summarize
from modelyard.core.signatures import Signature
from modelyard.offline.inputs import Record
from modelyard.replay.requests import RequestOptions


class Side(ABC):
    """Making one asks its server what the model is, and raises if there is none."""

    connection: Connection
    name: str
    """With the version that answers, where the server tells it. It holds no password."""
    server: str
    tasks: Sequence[str]
    """The one that it is most likely used for comes first."""
    signatures: Mapping[str, Signature] = {}
    has_one_route = True
    """Its clients all call it in one way, so the other side is called in that way too."""

    @abstractmethod
    def exchange(self, task: str, record: Record, options: RequestOptions) -> Exchange[Any]:
        """Raises `InvalidRequest` if the record makes no such request. What is read depends on
        the task:

        - predict, embed: named tensors
        - classify, tag: a list of `LabelScore`, or of `Entity`
        - rerank, similarity, score: a list of floats, in the documents' order
        - generate, chat: `Generated`
        - invoke, classify-examples, regress-examples: `Body`
        """


@contextmanager
def expecting(what: str) -> Iterator[None]:
    """Another server on the port, or a proxy's sign-in page, also answers with a 200."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InferenceFailed(f"The answer is not {what} ({summarize(error, 100)}).") from error
