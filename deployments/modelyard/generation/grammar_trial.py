"""Compiles a large grammar in another process first. llguidance recurses without a bound."""

import subprocess
import sys

from modelyard.core.errors import InvalidRequest

# A shorter one cannot be deep enough to overflow a thread's stack.
_SAFE_CHARACTERS = 8192
_SECONDS = 20
# On an eighth of the usual stack, so that what passes there has room to spare here.
_PROGRAM = """
import sys, threading
from llguidance import LLMatcher, LLTokenizer
grammar = sys.stdin.buffer.read().decode()
threading.stack_size(2**20)
trial = lambda: LLMatcher(LLTokenizer("byte"), grammar, log_level=0).compute_bitmask()
threading.Thread(target=trial).start()
"""


def require_compilable(grammar: str) -> None:
    if len(grammar) <= _SAFE_CHARACTERS:
        return
    command = [sys.executable, "-P", "-c", _PROGRAM]
    try:
        subprocess.run(
            command, input=grammar.encode(), capture_output=True, timeout=_SECONDS, check=True
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired):
        raise InvalidRequest(
            "The schema cannot be enforced: it is too deep or too large to compile."
        ) from None
