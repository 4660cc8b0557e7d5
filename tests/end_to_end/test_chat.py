"""The recipe that answers a question, and stock clients on its two real models."""

import json
import os
import shlex
import signal

import cohere
import httpx
import pytest

from modelyard import InvalidRequest
from modelyard.client import Client
from tests.fixtures import recipes
from tests.fixtures.chat import as_tool

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]


def test_the_recipe_answers_from_the_right_passage(cluster):
    [command] = [block for block in recipes.blocks("sh") if "/v1/pipelines/answer" in block]
    _, address, _, body = shlex.split(command)
    answer = cluster.post(address.removeprefix("localhost:8000"), **json.loads(body))
    assert answer["source"] == "New cards are posted at once, and arrive within 9 days."
    assert "9 days" in answer["answer"]


def test_coheres_client_gets_the_scores_of_sentence_transformers(cluster):
    documents = [
        "How long do I charge a phone?",
        "Simmer eggs for seven minutes for a soft yolk, or ten for a hard one.",
    ]
    with httpx.Client(trust_env=False, timeout=300) as http:
        client = cohere.ClientV2("unused", base_url=cluster.url, httpx_client=http)
        asked = {"query": "How long do I boil an egg?", "documents": documents}
        results = client.rerank(model="reranker", **asked).results
    assert [one.index for one in results] == [1, 0]
    assert [one.relevance_score for one in results] == pytest.approx([0.66, -10.92], abs=0.1)


@pytest.mark.parametrize("way", ["http", "handle"])
def test_the_client_chats_streams_and_calls_tools(cluster, handle, way):
    yard = Client(cluster.url if way == "http" else handle)
    answer = yard.chat("assistant", FRANCE, logprobs=True)
    assert (answer.text, answer.finish_reason) == ("The capital of France is Paris.", "stop")
    assert answer.logprobs[0].token == "The"
    assert "".join(piece.text for piece in yard.stream("assistant", FRANCE)) == answer.text

    tools = [as_tool("look_up", country={"enum": ["France"]})]
    asked = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    [call] = yard.chat("assistant", FRANCE, **asked).tool_calls
    assert (call.name, json.loads(call.arguments)) == ("look_up", {"country": "France"})
    with pytest.raises(InvalidRequest, match="no chat template"):
        yard.chat("gpt2", FRANCE)


@pytest.mark.long
def test_a_stream_under_a_schema_survives_its_replicas_death(cluster, client):
    numbers = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 60, "maxItems": 60}
    form = {"type": "json_schema", "json_schema": {"name": "numbers", "schema": numbers}}
    asked = {"model": "assistant", "messages": FRANCE, "response_format": form}
    asked |= {"temperature": 1, "seed": 5}
    unbroken = client.chat.completions.create(**asked).choices[0].message.content
    victims, texts = cluster.replica_pids("assistant"), []
    for chunk in client.chat.completions.create(**asked, stream=True):
        texts.append(chunk.choices[0].delta.content or "")
        if len(texts) == 3:
            os.kill(victims[0], signal.SIGKILL)
    assert cluster.replica_pids("assistant") != victims
    assert len(json.loads("".join(texts))) == 60
    assert "".join(texts) == unbroken
