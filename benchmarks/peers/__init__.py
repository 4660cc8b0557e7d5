"""What Modelyard is measured against. Each peer runs in an environment of its own."""

import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from tests.fixtures.isolation import CACHE

RAY = f"ray[serve]=={version('ray')}"
REQUIREMENTS = {
    "torch": [
        "torch==2.13.0",
        "transformers>=5.27,<6",
        "tokenizers<1",
        "sentencepiece",
        "sentence-transformers",
        "ctranslate2",
        "gguf",
        RAY,
    ],
    "rerank": [
        "torch==2.13.0",
        "transformers>=5.27,<6",
        "sentence-transformers",
        "onnx",
        "onnxruntime",
    ],
    "chart": ["matplotlib"],
    "mxnet": ["mxnet==1.9.1", "numpy==1.23.5", RAY],
    # Later releases need a newer C library than Debian 12 has.
    "triton": ["mxnet==1.9.1", "numpy==1.23.5", "nvidia-pytriton==0.5.14"],
}
FOLDER = CACHE / "peers"
CORES = len(os.sched_getaffinity(0))


def interpreter(environment):
    """Installed on first use."""
    folder = FOLDER / environment
    python, stamp = folder / "bin" / "python", folder / "requirements.txt"
    wanted = "\n".join(REQUIREMENTS[environment])
    if not stamp.exists() or stamp.read_text() != wanted:
        uv = [sys.executable, "-m", "uv", "--quiet", "--no-cache"]
        subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, folder], check=True)
        install = [*uv, "pip", "install", "--python", python]
        subprocess.run([*install, *REQUIREMENTS[environment]], check=True)
        stamp.write_text(wanted)
    return python


def llama_cpp():
    """The folder of its programs, installed on first use. Needs micromamba."""
    folder = FOLDER / "llama.cpp"
    if not (folder / "bin" / "llama-server").exists():
        create = ["micromamba", "create", "--yes", "--quiet", "--channel=conda-forge"]
        subprocess.run([*create, f"--prefix={folder}", "llama.cpp=*=cpu*"], check=True)
    return folder / "bin"


def script(name):
    return Path(__file__).with_name(name)


def run_peer(environment, name, job):
    """Gives a script of this folder its job as JSON, and returns the JSON that it prints last."""
    command = [interpreter(environment), script(name)]
    output = subprocess.check_output(command, input=json.dumps(job), text=True)
    return json.loads(output.splitlines()[-1])
