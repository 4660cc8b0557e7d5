"""GPT-2: Modelyard and llama.cpp over HTTP, transformers and CTranslate2 in process."""

import itertools
import math
import re
import statistics
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks import servers, texts
from benchmarks.compare.results import OURS, REPEATS, Result, by_perplexity, latency_of
from benchmarks.load import send_all
from benchmarks.peers import CORES, llama_cpp, run_peer
from tests.fixtures.cluster import config_with, free_port

STREAMS, PROMPT_TOKENS, NEW_TOKENS = 16, 32, 64
MODES = {"sampled": {"temperature": 0.8, "top_p": 0.9}, "greedy": {"temperature": 0}}
WINDOW, WINDOWS = 256, 20  # 5,100 predicted tokens
# The server's name for each setting is the OpenAI one, but its defaults would filter more.
LLAMA_SAMPLING = {"samplers": ["temperature", "top_p"], "top_k": 0, "cache_prompt": False}


def make_tasks(
    prompt_tokens=PROMPT_TOKENS, counts=(STREAMS, 1), modes=MODES, name="GPT-2", model=texts.GPT2
):
    prompts = iter(texts.gpt2_prompts(prompt_tokens, model))
    return [
        {
            "work": f"{name}, {streams} stream{'s' * (streams > 1)}, {mode}: tokens/s",
            "streams": streams,
            "settings": MODES[mode],
            "repeats": [list(itertools.islice(prompts, max(streams, 2))) for _ in range(REPEATS)],
        }
        for streams, mode in itertools.product(counts, modes)
    ]


def measure(_):
    tasks, windows = make_tasks(), texts.gpt2_prompts(WINDOW)[-WINDOWS:]
    job = {"model": texts.GPT2, "new_tokens": NEW_TOKENS, "cores": CORES}
    job |= {"tasks": tasks, "windows": windows}
    yield from llama_cpp_results(tasks, texts.GPT2, "gpt2_to_gguf.py")
    exact = None
    for engine, precision in [
        ("transformers", "float32"),
        ("CTranslate2", "float32"),
        ("CTranslate2", "int8"),
    ]:
        peer = run_peer(
            "torch", "gpt2_in_process.py", job | {"engine": engine, "precision": precision}
        )
        exact = exact or peer["perplexity"]
        quality = by_perplexity(peer["perplexity"], exact)
        for task, rates in zip(tasks, peer["rates"], strict=True):
            yield Result(task["work"], f"{engine} {precision}", rates, *quality)
    yield from modelyard_results(tasks, windows, exact, servers.SHIPPED["gpt2"])


def over_http(url, request, tasks, engine, quality):
    request = {**request, "max_tokens": NEW_TOKENS, "ignore_eos": True, "stream": True}
    # llama.cpp drops a connection after a stream, without saying that it will.
    send = partial(send_all, f"{url}/v1/completions", keep_alive=False)
    send([{**request, "prompt": "Warm up", "max_tokens": 4}] * STREAMS, STREAMS)
    for task in tasks:
        options = {**request, **task["settings"]}
        runs = [
            send([{**options, "prompt": prompt} for prompt in prompts], task["streams"])
            for prompts in task["repeats"]
        ]
        rates = [run.rate * NEW_TOKENS for run in runs]
        yield Result(task["work"], engine, rates, *quality, latency_of(runs, streamed=True))


def modelyard_results(tasks, windows, exact, model):
    """Without an `exact` perplexity, quality is held to Modelyard's own float32."""
    models = {name: {**model, "max_replicas": 1, "precision": name} for name in ("auto", "float32")}
    with servers.modelyard(config_with(models=models)) as cluster:
        perplexities = {}
        for name in models:
            scoring = {"model": name, "max_tokens": 0, "echo": True, "logprobs": 0}
            choices = cluster.post("/v1/completions", prompt=windows, **scoring)["choices"]
            logprobs = [p for choice in choices for p in choice["logprobs"]["token_logprobs"][1:]]
            perplexities[name] = math.exp(-statistics.mean(logprobs))
        for name, perplexity in perplexities.items():
            quality = by_perplexity(perplexity, exact or perplexities["float32"])
            yield from over_http(cluster.url, {"model": name}, tasks, f"{OURS} {name}", quality)


def llama_cpp_results(tasks, name, converter):
    def perplexity(model):
        """It scores the second half of each window, so it is compared with its own float32."""
        (text := model.with_name("text")).write_text("\n".join(texts.paragraphs()))
        output = _run_llama("llama-perplexity", "-m", model, "-f", text, "-c", 256, "--chunks", 40)
        return float(re.search(rb"Final estimate: PPL = ([\d.]+)", output)[1])

    with gguf_files(name, converter) as (exact, rounded):
        quality = by_perplexity(perplexity(rounded), perplexity(exact))
        with llama_server(name, rounded, 256, "--cache-ram", 0) as (url, request):
            yield from over_http(url, request, tasks, "llama.cpp Q8_0", quality)


@contextmanager
def gguf_files(name, converter):
    """In float32 and in Q8_0."""
    with tempfile.TemporaryDirectory() as folder:
        exact, rounded = Path(folder, "f32.gguf"), Path(folder, "q8.gguf")
        run_peer("torch", converter, {"model": name, "path": str(exact)})
        _run_llama("llama-quantize", exact, rounded, "Q8_0")
        yield exact, rounded


@contextmanager
def llama_server(name, file, slot_tokens, *options):
    """Gives its URL, and the fields that each request needs."""
    port = free_port()
    command = [llama_cpp() / "llama-server", "-m", file, "--host", "127.0.0.1", "--port", port]
    command += ["-t", CORES, "-np", STREAMS, "-c", slot_tokens * STREAMS, *options]
    # Its server fails a request whose text is not UTF-8, so it may not split a character.
    tokenizer = texts.tokenizer(name)
    pieces = tokenizer.decode_batch([[n] for n in range(tokenizer.get_vocab_size())])
    banned = [[n, False] for n, piece in enumerate(pieces) if "\ufffd" in piece]
    with servers.program(command, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}", {**LLAMA_SAMPLING, "logit_bias": banned}


def _run_llama(program, *arguments):
    command = [llama_cpp() / program, *map(str, arguments)]
    return subprocess.check_output(command, stderr=subprocess.STDOUT)
