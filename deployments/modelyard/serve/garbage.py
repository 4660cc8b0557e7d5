"""Python's collector of cycles, in a process that holds many requests."""

import gc

# With the default of 700, it searches each open request several times, and finds nothing.
_NEW_OBJECTS = 20_000


def collect_less_often() -> None:
    gc.set_threshold(_NEW_OBJECTS)
