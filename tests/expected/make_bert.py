"""Writes bert.json: the vectors that sentence-transformers gives, in PyTorch and float32.

Run from the repository's root, in an environment that has sentence-transformers:

    python -m tests.expected.make_bert
"""

import json
import tempfile
from pathlib import Path

import sentence_transformers
from sentence_transformers import SentenceTransformer

from tests.fixtures.tiny_bert import CASES, TEXTS, write_tiny_bert

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_TEXTS = [
    "",
    "a",
    "How do I reset my PIN?",
    "  Ünïcödé, 東京 and 🙂\twith\x00 [SEP] inside\n",
    "The ferry leaves at dawn, unless the harbour is frozen. " * 9,
    "Only the start of this text fits in the model. " * 40,
]


def embed(source, texts):
    vectors = SentenceTransformer(str(source), device="cpu").encode(texts)
    return [[round(float(value), 7) for value in vector] for vector in vectors]


def main():
    tiny = {}
    for name, options in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            tiny[name] = embed(write_tiny_bert(Path(folder), **options), TEXTS)
    expected = {
        "made_with": f"sentence-transformers {sentence_transformers.__version__}",
        "minilm": {"name": MINILM, "texts": MINILM_TEXTS, "vectors": embed(MINILM, MINILM_TEXTS)},
        "tiny": tiny,
    }
    Path(__file__).with_name("bert.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
