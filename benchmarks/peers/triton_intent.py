"""The example classifier on Triton's Python backend, with dynamic batching, on the port given."""

import sys

import intent_model
import numpy as np
from pytriton.decorators import batch
from pytriton.model_config import DynamicBatcher, ModelConfig, Tensor
from pytriton.triton import Triton, TritonConfig

classify = intent_model.load()


@batch
def infer(data):
    return {"softmax": classify(data)}


listeners = {"http_address": "127.0.0.1", "allow_grpc": False, "allow_metrics": False}
with Triton(config=TritonConfig(http_port=int(sys.argv[1]), **listeners)) as triton:
    triton.bind(
        "intent",
        infer,
        [Tensor(name="data", dtype=np.float32, shape=(20,))],
        [Tensor(name="softmax", dtype=np.float32, shape=(77,))],
        config=ModelConfig(max_batch_size=64, batcher=DynamicBatcher(2000)),
    )
    triton.serve()
