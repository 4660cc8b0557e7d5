import gzip
from pathlib import Path

import pytest

from modelyard import ConfigError

# TensorFlow wrote both: see make_tfrecords.py.
EXAMPLES = Path(__file__).with_name("examples.tfrecord").read_bytes()
OTHERS = Path(__file__).with_name("others.tfrecord").read_bytes()
SECOND_START = 16 + int.from_bytes(EXAMPLES[:8], "little")


def test_features_become_scalars_lists_and_text(read):
    assert read("data.tfrecord-00000-of-00010", EXAMPLES)[0].fields == {
        "inputs": "café",
        "image": b"\xff\x00",
        "words": ["a", "b"],
        "label": -(2**62),
        "scores": [0.5, -2.0],
        "nothing": [],
    }


def test_the_format_and_gzip_are_told_by_content(inputs):
    assert inputs("train-00000-of-00001", gzip.compress(EXAMPLES)) == ["café", "second", "third"]


def test_damaged_data_costs_only_its_own_record(inputs):
    assert inputs("a.tfrecord", EXAMPLES.replace(b"second", b"secund")) == ["café", 2, "third"]


def test_a_damaged_length_ends_the_file_and_says_so(read):
    damaged = bytearray(EXAMPLES)
    damaged[SECOND_START] += 1
    _, last = read("a.tfrecord", damaged)
    assert "the rest of the file cannot be read" in last.error


@pytest.mark.parametrize("kept", [5, 20])
def test_a_cut_file_ends_with_an_error(read, kept):
    _, last = read("a.tfrecord", EXAMPLES[: SECOND_START + kept])
    assert "cut short" in last.error


def test_a_cut_gzip_ends_with_an_error(inputs):
    assert inputs("a.gz", gzip.compress(EXAMPLES)[:-4]) == ["café", "second", "third", 4]


def test_other_messages_are_bad_records(read):
    errors = [record.error for record in read("a.tfrecord", OTHERS, [])]
    assert errors == ["the record is not a tf.Example"] * 2 + [None]


def test_another_kind_of_file_is_refused(read):
    with pytest.raises(ConfigError, match="does not start like a TFRecord"):
        read("a.tfrecord", "just some text\n")


def test_a_file_in_which_no_record_has_the_feature_is_refused(read):
    with pytest.raises(ConfigError, match="no key 'question'"):
        read("a.tfrecord", EXAMPLES, ["question"])
