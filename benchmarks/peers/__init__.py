"""What Modelyard is measured against. Each peer runs in an environment of its own."""

import json
import subprocess
import sys
from pathlib import Path

from tests.fixtures.isolation import CACHE

REQUIREMENTS = {
    "transformers": ["torch==2.13.0", "transformers>=5.27,<6", "tokenizers<1", "sentencepiece"],
}


def interpreter(environment):
    """Installed on first use."""
    folder = CACHE / "peers" / environment
    python, stamp = folder / "bin" / "python", folder / "requirements.txt"
    wanted = "\n".join(REQUIREMENTS[environment])
    if not stamp.exists() or stamp.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
        subprocess.run([*install, *REQUIREMENTS[environment]], check=True)
        stamp.write_text(wanted)
    return python


def run_peer(environment, script, job):
    """Gives a script of this folder its job as JSON, and returns the JSON that it prints last."""
    command = [interpreter(environment), Path(__file__).with_name(script)]
    output = subprocess.check_output(command, input=json.dumps(job), text=True)
    return json.loads(output.splitlines()[-1])
