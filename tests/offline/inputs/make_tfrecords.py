"""Writes the files that test_tfrecord.py reads, with TensorFlow, which is slow to import."""

from pathlib import Path

import tensorflow as tf

FOLDER = Path(__file__).parent


def example(**features):
    message = tf.train.Example()
    for name, (kind, values) in features.items():
        getattr(message.features.feature[name], f"{kind}_list").value.extend(values)
    return message.SerializeToString(deterministic=True)


def write(name, records):
    with tf.io.TFRecordWriter(str(FOLDER / name)) as writer:
        for record in records:
            writer.write(record)


if __name__ == "__main__":
    first = example(
        inputs=("bytes", ["café".encode()]),
        image=("bytes", [b"\xff\x00"]),
        words=("bytes", [b"a", b"b"]),
        label=("int64", [-(2**62)]),
        scores=("float", [0.5, -2.0]),
        nothing=("int64", []),
    )
    second, third = (example(inputs=("bytes", [text])) for text in (b"second", b"third"))
    write("examples.tfrecord", [first, second, third])
    sequence = tf.train.SequenceExample()
    sequence.feature_lists.feature_list["inputs"].feature.add().int64_list.value.append(1)
    write("others.tfrecord", [b"just text", sequence.SerializeToString(), third])
