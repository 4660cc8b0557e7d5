"""`type: mxnet`: a checkpoint or its handler, run by real MXNet in a child process."""

from pathlib import Path

from modelyard.core.contracts import LoadOptions, TensorRuntime
from modelyard.runtimes.mxnet.assembly import load_checkpoint
from modelyard.runtimes.mxnet.handlers.runtime import load_handler
from modelyard.runtimes.mxnet.native.child import Child


def load(path: Path, options: LoadOptions) -> TensorRuntime:
    if options.handler:
        return load_handler(path, options)
    return load_checkpoint(path, options, Child)
