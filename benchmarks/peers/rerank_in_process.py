"""Requests/s of `CrossEncoder.predict` and of ONNX Runtime. A line of input asks for a turn."""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from sentence_transformers import CrossEncoder

NAMES = ["input_ids", "attention_mask", "token_type_ids"]
BATCH_SIZES = (2, 4, 8, 32)


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *tensors):
        return self.model(**dict(zip(NAMES, tensors, strict=True))).logits


def onnx_sessions(name, tokenizer, folder, cores):
    """Exported, with ONNX Runtime's own fusions for transformers, and then also quantised."""
    model = CrossEncoder(name, device="cpu", model_kwargs={"attn_implementation": "eager"}).model
    sample = tokenizer(["a", "a b"], ["c", "d"], padding=True, return_tensors="pt")
    plain, fused, int8 = (str(folder / f"{file}.onnx") for file in ("plain", "fused", "int8"))
    axes = {key: {0: "rows", 1: "tokens"} for key in NAMES}
    inputs = tuple(sample[key] for key in NAMES)
    torch.onnx.export(
        Logits(model).eval(), inputs, plain, input_names=NAMES, dynamic_axes=axes, dynamo=False
    )
    sizes = model.config.num_attention_heads, model.config.hidden_size
    optimize_model(plain, "bert", *sizes, opt_level=0).save_model_to_file(fused)
    quantize_dynamic(fused, int8, per_channel=True, extra_options={"DefaultTensorType": 1})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores
    return (onnxruntime.InferenceSession(file, options) for file in (fused, int8))


def by_onnx(session, tokenizer, pairs, batch_size):
    """Sorted by length, as `predict` does it, so that little is padding."""
    rows = tokenizer(*map(list, zip(*pairs, strict=True)), truncation=True)
    order = np.argsort([len(ids) for ids in rows["input_ids"]])
    scores = np.empty(len(pairs), np.float32)
    for start in range(0, len(pairs), batch_size):
        chosen = order[start : start + batch_size]
        width = len(rows["input_ids"][chosen[-1]])
        feed = {
            key: np.array([rows[key][n] + [0] * (width - len(rows[key][n])) for n in chosen])
            for key in NAMES
        }
        scores[chosen] = session.run(None, feed)[0][:, 0]
    return scores


def seconds_for(run, requests):
    started = time.perf_counter()
    scores = [run(pairs).tolist() for pairs in requests]
    return time.perf_counter() - started, scores


def main():
    job = json.loads(sys.stdin.readline())
    requests = [[(one["query"], text) for text in one["documents"]] for one in job["requests"]]
    torch.set_num_threads(job["cores"])
    model = CrossEncoder(job["model"], device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        exact, int8 = onnx_sessions(job["model"], model.tokenizer, Path(folder), job["cores"])
    engines = {
        "CrossEncoder.predict": model.predict,
        "ONNX Runtime float32": partial(by_onnx, exact, model.tokenizer),
        "ONNX Runtime int8": partial(by_onnx, int8, model.tokenizer),
    }
    for name, run in engines.items():
        run(requests[0], batch_size=BATCH_SIZES[-1])
        sized = [partial(run, batch_size=size) for size in BATCH_SIZES]
        engines[name] = min(sized, key=lambda one: seconds_for(one, requests[:1])[0])
    print(json.dumps({name: run.keywords for name, run in engines.items()}), flush=True)
    for _ in sys.stdin:
        turn = {name: seconds_for(run, requests) for name, run in engines.items()}
        print(json.dumps(turn), flush=True)


main()
