"""Runs in MXNet's environment: exports one of Gluon's models with random weights.

python gluon_zoo.py FOLDER NAME INPUT_SIZE ...
"""

import sys
from pathlib import Path

import mxnet as mx
from mxnet import gluon


def word_model():
    """Two layers of 200 over 10,000 words, the small model of the Penn Treebank papers."""
    network = gluon.nn.HybridSequential()
    network.add(
        gluon.nn.Embedding(10_000, 200),
        gluon.rnn.LSTM(200, num_layers=2, layout="NTC", input_size=200),
        gluon.nn.HybridLambda(lambda F, x: F.slice_axis(x, axis=1, begin=-1, end=None)),
        gluon.nn.Dense(10_000),
    )
    return network


folder, name, *sizes = sys.argv[1:]
mx.random.seed(0)
network = word_model() if name == "lstm" else gluon.model_zoo.vision.get_model(name)
network.initialize(mx.init.Zero())
network.hybridize()
network(mx.nd.ones(tuple(map(int, sizes)))).wait_to_read()
for key, parameter in network.collect_params().items():
    # Left at 0 and 1, these would hide mistakes. A vanishing signal would too.
    if key.endswith(("gamma", "running_var")):
        parameter.set_data(mx.nd.random.uniform(0.7, 1.3, parameter.shape))
    elif key.endswith(("beta", "bias", "running_mean")):
        parameter.set_data(mx.nd.random.uniform(-0.05, 0.05, parameter.shape))
    else:
        fan_in = parameter.data()[0].size
        parameter.set_data(mx.nd.random.normal(0, (1.5 / fan_in) ** 0.5, parameter.shape))
Path(folder).mkdir(parents=True, exist_ok=True)
network.export(str(Path(folder, "model")))
