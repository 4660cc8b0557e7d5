"""A typed client: over HTTP from anywhere, or over a Serve handle inside the cluster."""

from modelyard.client.asynchronous import AsyncClient
from modelyard.client.blocking import Client
from modelyard.client.completions import Completion, Options
from modelyard.client.connection import Unreachable
from modelyard.core.calls import Entity, LabelScore, Ranked
from modelyard.core.generation import TokenLogprob

__all__ = [
    "AsyncClient",
    "Client",
    "Completion",
    "Entity",
    "LabelScore",
    "Options",
    "Ranked",
    "TokenLogprob",
    "Unreachable",
]
