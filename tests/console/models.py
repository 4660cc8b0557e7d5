"""Small real models, one for each thing that the pages can ask for."""

import numpy as np
from onnx import ModelProto, parser

from tests.fixtures import images
from tests.fixtures.chat import write_tiny_chat
from tests.fixtures.saved_models import cached_model, save_tf1
from tests.fixtures.t5 import write_tiny_t5
from tests.fixtures.tflite_models import tiny_gpt2_tflite
from tests.fixtures.tiny_heads import write_tiny_head

PIPELINES = {
    "search": {
        "inputs": ["question", "passages", "pixels"],
        "steps": {
            "ranking": {
                "model": "pair",
                "call": "rerank",
                "args": {
                    "query": "${inputs.question}",
                    "documents": "${inputs.passages}",
                    "truncate": True,
                },
            },
            # Named as a stage of Server-Timing is, but for its case.
            "Total": {"model": "faces", "call": "predict", "args": {"inputs": "${inputs.pixels}"}},
        },
        "outputs": {"best": "${ranking.best}", "sum": "${Total.outputs}"},
    }
}


def window_graph(side, factor=1):
    """Like MTCNN's later nets, it declares an image of any size and takes only one."""
    graph = f"""<ir_version: 10, opset_import: ["": 20]>
    g (float[N, 3, H, W] data) => (float[N, 1] y)
        <int64[2] flat = {{0, {3 * side * side}}}, int64[1] axes = {{1}}, float k = {{{factor}.0}}>
    {{
        rows = Reshape(data, flat)
        sums = ReduceSum(rows, axes)
        y = Mul(sums, k)
    }}"""
    return ModelProto.SerializeToString(parser.parse_model(graph))


@cached_model
def parsing_model(folder):
    """Its signatures parse tf.Examples with a required feature of each type, or decode a JPEG."""
    import tensorflow.compat.v1 as tf1

    with tf1.Graph().as_default():
        records = tf1.placeholder(tf1.string, [None])
        features = {
            "size": tf1.FixedLenFeature([2], tf1.float32),
            "rooms": tf1.FixedLenFeature([], tf1.int64),
            "town": tf1.FixedLenFeature([], tf1.string),
            "tags": tf1.VarLenFeature(tf1.int64),
        }
        parsed = tf1.parse_example(records, features)
        y = tf1.reduce_sum(parsed["size"], 1) + tf1.cast(parsed["rooms"], tf1.float32)
        files = tf1.placeholder(tf1.string, [None])
        sides = tf1.shape(tf1.image.decode_jpeg(files[0]))[None, :2]
        signatures = {
            "serving_default": ("predict", {"examples": records}, {"y": y}),
            "classify": ("classify", {"inputs": records}, {"scores": y[:, None]}),
            "regress": ("regress", {"inputs": records}, {"outputs": y}),
            "measure": ("predict", {"files": files}, {"sides": sides}),
        }
        save_tf1(folder, signatures)


def write_models(folder):
    """Their entries in a config. The first ones cannot embed."""

    def files(name, contents):
        return str(images.write_files(folder / name, contents))

    def checkpoint(kind, name, write, *arguments):
        (folder / name).mkdir()
        write(folder / name, *arguments)
        return {"type": kind, "source": str(folder / name), "precision": "float32"}

    versions = {f"{number}/model.onnx": window_graph(48, number) for number in (1, 2)}
    labelled = {"model.onnx": images.onnx_file(), "labels.txt": "\n".join(images.LABELS)}
    return {
        "faces": {
            "type": "onnx",
            "source": files("faces", versions),
            "versions": "all",
            "labels": {"stable": 1},
        },
        "parser": {"type": "tensorflow", "source": str(parsing_model()), "labels": {"only": 1}},
        "vision": {"type": "onnx", "source": files("vision", labelled), "image": True},
        "story": {"type": "tflite", "source": str(tiny_gpt2_tflite())},
        "t5": checkpoint("t5", "t5", write_tiny_t5) | {"vocabulary": f"{folder}/t5/spiece.model"},
        "assistant": checkpoint("llama", "assistant", write_tiny_chat),
        **{
            head: checkpoint("bert", head, write_tiny_head, "bert", head)
            for head in ("single", "pair", "tags")
        },
    }


def best_labels(image):
    """What `vision` should say of an image that has its input's size."""
    scores = images.logits(np.asarray(image, np.float32).transpose(2, 0, 1))[0]
    return [(images.LABELS[index], scores[index]) for index in np.argsort(-scores)[:5]]
