"""How often `precision: auto` gives float32's labels, entities and rankings, on 1,000 real inputs.

    python -m benchmarks.head_agreement BANKING77_TEST_CSV [classify | tag | rerank ...]

It fails if any agrees on fewer than 99%. A whole ranking is shown beside them, and not judged:
one swap of two documents with nearly the same score changes it.
"""

import argparse
import logging
import random
import sys
from pathlib import Path

import numpy as np

from benchmarks import texts
from modelyard.config.schema import ModelConfig
from modelyard.core.calls import ClassifyCall, RerankCall, TagCall
from modelyard.core.contracts import LoadOptions
from modelyard.hosting.tensor_model import TensorModel
from modelyard.sources.fetch import fetch

INPUTS, DOCUMENTS, LEAST_SHARE = 1000, 10, 0.99


def answers(name, precision, calls):
    config = ModelConfig(type="bert", source=f"hf://{name}")
    runtime = config.runtime.load(fetch(config.source), LoadOptions(precision=precision))
    model = TensorModel(name, 1, config, runtime)
    return [plan.finish(*plan.runner.run([plan.work])) for plan in map(model.plan, calls)]


def mixed(questions):
    """Half are customers' questions, and half are from Python's language reference."""
    return (*random.Random(0).sample(questions, INPUTS // 2), *texts.sentences()[: INPUTS // 2])


def classify(questions):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    calls = [ClassifyCall(mixed(questions), True, 1)]
    exact, auto = (answers(name, p, calls)[0].indices.unpack() for p in ("float32", "auto"))
    return {"the label": np.mean(exact == auto)}


def tag(questions):
    def spans(precision):
        (found,) = answers("dslim/bert-base-NER", precision, [TagCall(tuple(named), True)])
        return [[(one.label, one.start, one.end) for one in row] for row in found]

    # Most texts name nothing. Those with a capital after their first word are likelier to.
    every = [*questions, *texts.sentences()]
    named = sorted(
        every, key=lambda text: not any(w[0].isupper() and len(w) > 3 for w in text.split()[1:])
    )[:INPUTS]
    exact, auto = spans("float32"), spans("auto")
    print(f"{sum(map(bool, exact))} texts have entities, {sum(map(len, exact))} in all.")
    return {"all of a text's entities": np.mean([a == b for a, b in zip(exact, auto, strict=True)])}


def rerank(questions):
    """The file is sorted by intent, so a question's neighbours are hard to tell apart."""
    chooser, calls = random.Random(0), []
    for place in chooser.sample(range(len(questions)), INPUTS):
        near = questions[max(place - 40, 0) : place] + questions[place + 1 : place + 41]
        calls.append(RerankCall(tuple(chooser.sample(near, DOCUMENTS)), True, questions[place]))
    exact, auto = (
        np.array(
            [
                one.scores.unpack()
                for one in answers("cross-encoder/ms-marco-MiniLM-L6-v2", p, calls)
            ]
        )
        for p in ("float32", "auto")
    )
    errors = abs(exact - auto)
    print(f"Scores differ by {errors.mean():.4f} on average, and at most {errors.max():.4f}.")
    same = np.argsort(-exact, kind="stable") == np.argsort(-auto, kind="stable")
    print(f"All {DOCUMENTS} documents are in the same order for {same.all(axis=1).mean():.1%}.")
    first, second = np.triu_indices(DOCUMENTS, 1)
    is_above = [scores[:, first] > scores[:, second] for scores in (exact, auto)]
    return {
        "the best document": same[:, 0].mean(),
        "the order of two documents": np.equal(*is_above).mean(),
    }


def main():
    parts = {"classify": classify, "tag": tag, "rerank": rerank}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("banking77", type=Path, help="BANKING77's test.csv")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("modelyard").setLevel(logging.INFO)
    questions, least = texts.banking77(arguments.banking77), 1.0
    for part in arguments.parts or parts:
        for what, share in parts[part](questions).items():
            print(f"{part}, {what}: {share:.1%}", flush=True)
            least = min(least, share)
    sys.exit(int(least < LEAST_SHARE))


if __name__ == "__main__":
    main()
