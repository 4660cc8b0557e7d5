"""A typed client: over HTTP from anywhere, or over a Serve handle inside the cluster."""

from modelyard.client.asynchronous import AsyncClient
from modelyard.client.blocking import Client
from modelyard.client.completions import ChatOptions, Completion, Options
from modelyard.client.connection import Unreachable
from modelyard.core.calls import Entity, LabelScore, Ranked
from modelyard.core.generation import TokenLogprob, ToolCall

__all__ = [
    "AsyncClient",
    "ChatOptions",
    "Client",
    "Completion",
    "Entity",
    "LabelScore",
    "Options",
    "Ranked",
    "TokenLogprob",
    "ToolCall",
    "Unreachable",
]
