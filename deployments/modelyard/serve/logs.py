"""Logging inside a replica."""

import logging


def log_through_serve() -> None:
    """Give the package's log records Serve's files and format. The lower layers know no Ray."""
    ours = logging.getLogger("modelyard")
    ours.parent = logging.getLogger("ray.serve")
