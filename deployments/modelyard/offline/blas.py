"""NumPy's matrix products round differently for each number of threads.

Loading a model in int8 calibrates it with such products. Ray gives them as many threads as the
actor has CPUs, and elsewhere they take every core, so the same job would load different weights.
"""

import ctypes
import importlib
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Does nothing unless NumPy has the OpenBLAS of its own wheels."""
    # A symbol is looked up in the libraries that the extension links, too.
    library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
    if not hasattr(library, "scipy_openblas_set_num_threads64_"):
        yield
        return
    threads = library.scipy_openblas_get_num_threads64_()
    library.scipy_openblas_set_num_threads64_(1)
    try:
        yield
    finally:
        library.scipy_openblas_set_num_threads64_(threads)
