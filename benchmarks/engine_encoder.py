"""`engine.py --model bert`: an encoder of MiniLM's shape, with mean pooling."""

import json
import random
import statistics
import time
from contextlib import closing
from functools import partial

SHAPE = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12}
LAYERS, WORDS, BATCHES = 6, 30_000, 8
UNIT, ERROR = "texts/s", "loss of cosine"
TOLERANCES = {"float32": 1e-5, "bfloat16": 1e-3, "auto": 1e-3}


def make_texts(arguments, count, seed):
    """From a quarter of `--prompt-tokens` to all of them."""
    draw, most = random.Random(seed), arguments.prompt_tokens
    lengths = (draw.randint(most // 4, most) for _ in range(count))
    return [" ".join(f"w{draw.randrange(WORDS)}" for _ in range(length)) for length in lengths]


def measure(embed, arguments):
    """For each size of batch, with tokenising included."""
    results = {}
    for size in arguments.streams:
        rates = []
        for repeat in range(1 + arguments.repeats):
            batches = [make_texts(arguments, size, f"{repeat} {n}") for n in range(BATCHES)]
            started = time.perf_counter()
            for batch in batches:
                embed(batch)
            rates.append(size * BATCHES / (time.perf_counter() - started))
        results[f"{size} at once"] = statistics.median(rates[1:])
    return results


def run_peer(folder, arguments):
    """Also writes the checkpoint that both sides run."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{n}" for n in range(WORDS))]
    tokenizer = BertTokenizer({word: n for n, word in enumerate(words)})
    config = BertConfig(
        vocab_size=len(words), num_hidden_layers=arguments.layers or LAYERS, **SHAPE
    )
    model = BertModel(config, add_pooling_layer=False).eval()
    for part in (model, tokenizer):
        part.save_pretrained(folder)
    model.to("cuda" if arguments.gpu else "cpu")

    @torch.inference_mode()
    def embed(texts):
        inputs = tokenizer(texts, padding=True, return_tensors="pt").to(model.device)
        mask = inputs["attention_mask"][..., None]
        return ((model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)).float().cpu()

    reference = embed(make_texts(arguments, 16, "checked")).tolist()
    model.to(getattr(torch, arguments.peer_precision))
    (folder / "peer.json").write_text(json.dumps([reference, measure(embed, arguments)]))


def run_modelyard(folder, reference, arguments):
    import numpy as np

    from modelyard.core.contracts import LoadOptions
    from modelyard.runtimes.registry import RUNTIMES

    def embed(runtime, texts):
        inputs, _ = runtime.text.encode(texts, False)
        return runtime.predict(runtime.text.signature, inputs)[runtime.text.output]

    options = LoadOptions(max(arguments.streams), arguments.precision, arguments.gpu)
    with closing(RUNTIMES["bert"].load(folder, options)) as runtime:
        print(f"Loaded on {runtime.device}")
        ours, theirs = embed(runtime, make_texts(arguments, 16, "checked")), np.array(reference)
        norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
        error = 1 - ((ours * theirs).sum(1) / norms).min()
        return error, measure(partial(embed, runtime), arguments)
