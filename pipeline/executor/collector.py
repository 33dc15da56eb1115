"""Tunes Python's garbage collector in the processes that are ours alone: a command's and an actor's."""

import atexit
import gc

# Collections of young objects between two full ones. Python's 10 makes eight of them while the libraries are imported.
_YOUNG_COLLECTIONS = 1000


def collect_sparingly() -> None:
    """Makes full collections rare, and skips the one at exit. Young cycles are freed as soon as ever.

    Each full one walks the million objects of torch and transformers, which together take a third of a small job.
    """
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS)
    atexit.register(gc.freeze)
