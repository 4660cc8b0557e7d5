"""Writes heads.json: what transformers' pipelines and sentence-transformers give, in float32.

Run from the repository's root, in an environment that has sentence-transformers:

    python -m tests.expected.make_heads
"""

import json
import tempfile
from pathlib import Path

import sentence_transformers
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

from tests.fixtures import tiny_heads as tiny
from tests.fixtures.tiny_bert import write_tiny_bert

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
NER = "dslim/bert-base-NER"
REVIEWS = ["", "A warm, funny film 🙂", "It never gets going.", "Not bad, but far too long."]
QUESTION = "How long do I boil an egg?"
ANSWERS = [
    "Simmer eggs for seven minutes for a soft yolk, or ten for a hard one.",
    "How long do I charge a phone?",
    "The train leaves at noon.",
    "",
    "Only the start of this passage about eggs fits in the model. " * 50,
]
NEWS = [
    "",
    "My name is Wolfgang and I live in Berlin.",
    "🙂👩‍👩‍👧 Zoë Saldaña left São Paulo for the Cafe\u0301 Nero in New York, says the UN.",
]


def classify(source, texts):
    run = transformers.pipeline("text-classification", str(source), device="cpu")
    rows = run(texts, top_k=None, truncation=True)
    return [[[one["label"], round(one["score"], 7)] for one in row] for row in rows]


def tag(source, texts):
    run = transformers.pipeline("ner", str(source), aggregation_strategy="simple", device="cpu")
    return [
        [[e["entity_group"], round(float(e["score"]), 7), e["start"], e["end"]] for e in run(text)]
        for text in texts
    ]


def rerank(source, queries, documents):
    model = CrossEncoder(str(source), device="cpu")
    rows = (model.predict([(query, document) for document in documents]) for query in queries)
    return [[round(float(score), 7) for score in row] for row in rows]


def answers_of(folder, head):
    if head == "pair":
        return rerank(folder, tiny.QUERIES, tiny.DOCUMENTS)
    return (tag if head == "tags" else classify)(folder, tiny.TEXTS)


def main(scratch):
    expected = {
        "made_with": f"transformers {transformers.__version__}, "
        f"sentence-transformers {sentence_transformers.__version__}",
        "sst2": {"name": SST2, "texts": REVIEWS, "labels": classify(SST2, REVIEWS)},
        "ner": {"name": NER, "texts": NEWS, "entities": tag(NER, NEWS)},
        "ms_marco": {"name": MS_MARCO, "query": QUESTION, "documents": ANSWERS},
    }
    (expected["ms_marco"]["scores"],) = rerank(MS_MARCO, [QUESTION], ANSWERS)
    for family in tiny.FAMILIES:
        expected[family] = {
            head: answers_of(tiny.write_tiny_head(scratch / family / head, family, head), head)
            for head in tiny.HEADS
        }
    for name, change in tiny.PAIR_VARIANTS.items():
        change(tiny.write_tiny_head(scratch / name, "bert", "pair"))
        expected[name] = answers_of(scratch / name, "pair")

    encoder = SentenceTransformer(str(write_tiny_bert(scratch / "prompts", **tiny.PROMPTS)))
    expected["prompts"] = {
        name: encoder.encode(tiny.TEXTS[:3], prompt_name=name).tolist()
        for name in tiny.PROMPTS["top"]["prompts"]
    }
    shortened = encoder.encode(tiny.TEXTS[:3], truncate_dim=3, normalize_embeddings=True)
    expected["three dimensions"] = shortened.tolist()
    Path(__file__).with_name("heads.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
