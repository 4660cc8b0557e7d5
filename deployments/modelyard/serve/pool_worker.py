"""The program that a pool's replica starts to hold its models. Its argument is a socket."""

import faulthandler
import logging
import signal
import socket
import sys

import uvloop

from modelyard.hosting.pool.worker import Worker
from modelyard.serve.answering import Answering

if __name__ == "__main__":
    faulthandler.enable()
    logging.basicConfig(format="%(levelname)s %(asctime)s pool worker %(process)d -- %(message)s")
    # It ends when its socket closes. A terminal's Ctrl-C would look like a crash.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    uvloop.run(Worker(Answering).serve(connection))
