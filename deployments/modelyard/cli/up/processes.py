"""This process's descendants: how they are scheduled, what they listen on, and ending them all."""

import ctypes
import ipaddress
import os
import sys
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def take_turns() -> None:
    """A descendant that wakes then waits for a free core, or for the end of another's time slice.

    Otherwise each message between them would interrupt its sender. They keep their share of the
    CPU, and a policy that the user chose is left alone.
    """
    if sys.platform == "linux":
        with suppress(OSError):  # a sandbox may refuse
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def adopt_orphans() -> None:
    """A descendant whose parent dies then stays a descendant, and can still be found."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def reap_orphans(but: int) -> None:
    """Collects the adopted processes that have ended. Process `but` has an owner to do that."""
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.pid != but and child.status() == psutil.STATUS_ZOMBIE:
                child.wait(0)


def end_descendants() -> None:
    adopt_orphans()
    # In rounds, since one of them may start another between the listing and its own end.
    for _ in range(10):
        if not (descendants := psutil.Process().children(recursive=True)):
            return
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=3)


def ports_beyond_loopback() -> list[int]:
    ports = set()
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            for socket in process.net_connections("tcp"):
                if socket.status == psutil.CONN_LISTEN and not _is_loopback(socket.laddr.ip):
                    ports.add(socket.laddr.port)
    return sorted(ports)


def _is_loopback(ip: str) -> bool:
    # gRPC binds 127.0.0.1 through an IPv6 socket.
    return ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback
