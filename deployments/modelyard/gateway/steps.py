"""What each kind of pipeline step calls, and the fields of its result.

A singular field is the first text's, since a step usually has only one.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from modelyard.config.chat import parse_chat
from modelyard.config.decoding import DecodingOptions
from modelyard.config.mistakes import parse_request
from modelyard.gateway.arguments import as_optional_count, as_predict_call
from modelyard.gateway.gateway import Gateway

Result = dict[str, Any]


async def embed(gateway: Gateway, model: str, input: object, **options: Any) -> Result:
    vectors = (await gateway.embed(model, input, **options)).vectors.unpack()
    return {"vector": vectors[0], "vectors": vectors}


async def similarity(
    gateway: Gateway,
    model: str,
    query: object,
    candidates: Any,
    top_n: object = None,
    **options: Any,
) -> Result:
    most = as_optional_count("top_n", top_n)
    scores = await gateway.similarity(model, query, candidates, **options)
    texts = [candidates] if isinstance(candidates, str) else candidates
    order = sorted(range(len(scores)), key=lambda index: -scores[index])
    ranked = [{"text": texts[index], "score": scores[index]} for index in order[:most]]
    return {
        "scores": scores,
        "best": texts[order[0]],
        "best_score": max(scores),
        "ranked": ranked,
        "texts": [one["text"] for one in ranked],
    }


async def classify(gateway: Gateway, model: str, input: object, **options: Any) -> Result:
    rows = await gateway.classify(model, input, **options)
    results = [[entry._asdict() for entry in row] for row in rows]
    return {**results[0][0], "results": results}


async def rerank(
    gateway: Gateway, model: str, query: object, documents: Any, **options: Any
) -> Result:
    ranking, _ = await gateway.rerank(model, query, documents, **options)
    texts = [documents] if isinstance(documents, str) else documents
    results = [{**one._asdict(), "text": texts[one.index]} for one in ranking]
    return {
        "best": results[0]["text"],
        "best_index": ranking[0].index,
        "best_score": ranking[0].relevance_score,
        "texts": [one["text"] for one in results],
        "results": results,
    }


async def tag(gateway: Gateway, model: str, input: object, **options: Any) -> Result:
    rows = await gateway.tag(model, input, **options)
    results = [[entity._asdict() for entity in row] for row in rows]
    return {"entities": results[0], "results": results}


async def predict(gateway: Gateway, model: str, **arguments: Any) -> Result:
    answer = await gateway.predict(model, as_predict_call(**arguments))
    return {"outputs": {name: tensor.unpack() for name, tensor in answer.outputs.items()}}


async def generate(gateway: Gateway, model: str, prompt: object, **options: Any) -> Result:
    pieces = (await gateway.generate(model, prompt, parse_request(DecodingOptions, options))).pieces
    texts = [piece.text for piece in pieces]
    return {"text": texts[0], "texts": texts, "finish_reason": pieces[0].finish_reason}


async def chat(gateway: Gateway, model: str, messages: object, **options: Any) -> Result:
    [piece] = (await gateway.generate(model, *parse_chat(messages, options))).pieces
    calls = [{"name": call.name, "arguments": call.arguments} for call in piece.tool_calls]
    return {"text": piece.text, "finish_reason": piece.finish_reason, "tool_calls": calls}


async def score(gateway: Gateway, model: str, inputs: object, targets: object) -> Result:
    scores = await gateway.score(model, inputs, targets)
    return {"score": scores[0], "scores": scores}


STEP_CALLS: dict[str, Callable[..., Awaitable[Result]]] = {
    "embed": embed,
    "similarity": similarity,
    "classify": classify,
    "rerank": rerank,
    "tag": tag,
    "predict": predict,
    "generate": generate,
    "chat": chat,
    "score": score,
}
