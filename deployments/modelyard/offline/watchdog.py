"""Ends what is left of a job's own Ray cluster once the job has died.

The kernel ends Ray's servers with the job, but their agents would go on for a minute, trying to
report that death. This file is also the watchdog's script, so it imports nothing of Modelyard.
"""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def ended_with_this_process(processes: Sequence[psutil.Process]) -> Iterator[None]:
    """Kills the processes if this one dies within the block."""
    command = [sys.executable, "-P", __file__, *(str(process.pid) for process in processes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def _watch(pids: Sequence[str]) -> None:
    # Made now, so that psutil can tell if a number has gone to another process by then.
    processes = []
    for pid in pids:
        with suppress(psutil.Error):
            processes.append(psutil.Process(int(pid)))
    sys.stdin.read()  # returns when the job's end of the pipe closes
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    _watch(sys.argv[1:])
