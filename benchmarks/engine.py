"""The engine's answers and speed in process, beside transformers on whole batches.

    PYTHONPATH=deployments python benchmarks/engine.py [--gpu] [--peer-python PYTHON]

The weights are seeded random ones of a real model's size, so it needs no model hub and no Ray.
The peer runs first, in a process of its own, and needs PyTorch and transformers.
"""

import argparse
import itertools
import json
import operator
import os
import queue
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import engine_encoder

SHAPES = {
    "gpt2": {"vocab_size": 50257},
    # Llama-3.2-1B's, without its rotary scaling.
    "llama": {
        "vocab_size": 128_256,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "tie_word_embeddings": True,
    },
}
UNIT, ERROR = "tokens/s", "error in a log-probability"
# Against transformers' in float32.
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.1, "auto": 0.1}
CHECKED_TOKENS = 16
MODES = {"greedy": {"temperature": 0}, "sampled": {"temperature": 0.8, "top_p": 0.9}}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=[*SHAPES, "bert"], default="gpt2")
    parser.add_argument("--layers", type=int, help="fewer, to try the command on a CPU")
    parser.add_argument("--streams", type=int, nargs="+", default=[16])
    parser.add_argument("--prompt-tokens", type=int, default=32)
    parser.add_argument("--new-tokens", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    parser.add_argument("--precision", choices=["auto", "float32", "bfloat16"], default="auto")
    parser.add_argument(
        "--peer-precision", choices=["float32", "bfloat16", "float16"], default="float32"
    )
    parser.add_argument("--peer-python", default=sys.executable, help="one that has PyTorch")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--as-peer", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args()


def make_prompts(arguments, count, seed):
    choose, vocabulary = random.Random(seed).choices, SHAPES[arguments.model]["vocab_size"]
    return [choose(range(vocabulary), k=arguments.prompt_tokens) for _ in range(count)]


def measure(generate, arguments):
    """For each number of streams and each mode: tokens/s, prefill included. No prompt repeats."""
    results = {}
    for streams, (mode, settings) in itertools.product(arguments.streams, MODES.items()):
        name, rates = f"{streams} {mode}", []
        generate(make_prompts(arguments, streams, name), 2, settings)
        for repeat in range(arguments.repeats):
            prompts, started = (
                make_prompts(arguments, streams, f"{name}{repeat}"),
                time.perf_counter(),
            )
            tokens = generate(prompts, arguments.new_tokens, settings)
            rates.append(sum(map(len, tokens)) / (time.perf_counter() - started))
        results[name] = statistics.median(rates)
    return results


def run_peer(folder, arguments):
    """Also writes the checkpoint that both sides run."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    config = AutoConfig.for_model(arguments.model, **SHAPES[arguments.model])
    config.num_hidden_layers = arguments.layers or config.num_hidden_layers
    model = AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    model.to("cuda" if arguments.gpu else "cpu")
    with torch.inference_mode():
        ids = torch.tensor(make_prompts(arguments, 1, "checked"), device=model.device)
        ids = model.generate(ids, max_new_tokens=CHECKED_TOKENS, min_new_tokens=CHECKED_TOKENS)
        logprobs = model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]
    reference = {"ids": ids[0].tolist(), "logprobs": logprobs.tolist()}
    model.to(getattr(torch, arguments.peer_precision))
    model.generation_config.eos_token_id = None

    def generate(prompts, count, settings):
        ids = torch.tensor(prompts, device=model.device)
        options = {"do_sample": True, "top_k": 0, **settings} if settings["temperature"] else {}
        mask = torch.ones_like(ids)
        output = model.generate(ids, attention_mask=mask, max_new_tokens=count, **options)
        return output[:, ids.shape[1] :].tolist()

    (folder / "peer.json").write_text(json.dumps([reference, measure(generate, arguments)]))


def generate_with(runtime, prompts, count, settings):
    from modelyard.core.generation import GenerationRequest

    pieces = queue.SimpleQueue()
    tokens = [[] for _ in prompts]
    request = partial(GenerationRequest, max_tokens=count, ignore_eos=True, **settings)
    runtime.submit(
        [
            runtime.prepare(request(tuple(prompt), n), lambda piece, n=n: pieces.put((n, piece)))
            for n, prompt in enumerate(prompts)
        ]
    )
    for _ in range(len(prompts) * count):
        stream, piece = pieces.get(timeout=600)
        if isinstance(piece, Exception):
            raise piece
        tokens[stream] += piece.token_ids
    return tokens


def largest_error(runtime, reference, prompt_tokens):
    """Prefill is checked on the prompt, and decoding for as long as it takes the same tokens."""
    from modelyard.core.generation import GenerationRequest, Piece

    ids, pieces = reference["ids"], queue.SimpleQueue()
    settings = {"temperature": 0, "echo": True, "logprobs": 0, "ignore_eos": True}
    request = GenerationRequest(tuple(ids[:prompt_tokens]), 0, CHECKED_TOKENS, **settings)
    runtime.submit([runtime.prepare(request, pieces.put)])
    ours = Piece.join([pieces.get(timeout=600) for _ in range(CHECKED_TOKENS)])
    same = sum(itertools.takewhile(bool, map(operator.eq, ours.token_ids, ids[prompt_tokens:])))
    print(f"The first {same} of {CHECKED_TOKENS} greedy tokens are transformers'.")
    # Where they first differ, both took their likeliest token, so those are comparable too.
    pairs = zip(ours.logprobs[1 : prompt_tokens + same + 1], reference["logprobs"], strict=False)
    return max(abs(entry.logprob - expected) for entry, expected in pairs)


def run_modelyard(folder, reference, arguments):
    from tokenizers import Tokenizer, models

    from modelyard.core.contracts import LoadOptions
    from modelyard.runtimes.registry import RUNTIMES

    words = {f"t{n}": n for n in range(SHAPES[arguments.model]["vocab_size"])}
    Tokenizer(models.WordLevel(words, "t0")).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    started = time.perf_counter()
    options = LoadOptions(max(arguments.streams), arguments.precision, arguments.gpu)
    with closing(RUNTIMES[arguments.model].load(folder, options)) as runtime:
        print(f"Loaded on {runtime.device} in {time.perf_counter() - started:.1f} s")
        error = largest_error(runtime, reference, arguments.prompt_tokens)
        return error, measure(partial(generate_with, runtime), arguments)


def main():
    arguments = parse_arguments()
    kind = engine_encoder if arguments.model == "bert" else sys.modules[__name__]
    if arguments.as_peer:
        return kind.run_peer(arguments.as_peer, arguments)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ.setdefault("MODELYARD_CACHE", str(folder / "cache"))
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        os.environ.update(HF_HOME=str(folder / "hub"), HF_HUB_OFFLINE="1")
        command = [arguments.peer_python, __file__, *sys.argv[1:], "--as-peer", scratch]
        subprocess.run(command, check=True)
        reference, peer = json.loads((folder / "peer.json").read_text())
        error, ours = kind.run_modelyard(folder, reference, arguments)

    print(f"{kind.UNIT:14}{'modelyard':>12}{'transformers':>14}{'ratio':>8}")
    for name, rate in ours.items():
        print(f"{name:14}{rate:12.0f}{peer[name]:14.0f}{rate / peer[name]:8.2f}")
    tolerance = kind.TOLERANCES[arguments.precision]
    print(f"The largest {kind.ERROR} is {error:.6f}, and may be {tolerance}.")
    return not error <= tolerance


if __name__ == "__main__":
    sys.exit(main())
