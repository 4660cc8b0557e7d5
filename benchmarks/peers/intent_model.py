"""The example classifier in MXNet, as its owner would load it."""

import os

import mxnet as mx


def load():
    prefix = os.environ["INTENT_PREFIX"]
    logits = mx.sym.load(f"{prefix}-symbol.json").get_internals()["dense_output"]
    network = mx.gluon.SymbolBlock(mx.sym.softmax(logits), mx.sym.var("data"))
    network.collect_params().load(f"{prefix}-0000.params")
    network.hybridize(static_alloc=True)
    return lambda rows: network(mx.nd.array(rows)).asnumpy()
