"""Import a program's modules without paying the garbage collector for them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exempt_from_gc() -> Iterator[None]:
    """What is made here lives as long as the process, so no collection need ever visit it.

    That includes the collections at exit. Together they are a fifth of a short command's time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
