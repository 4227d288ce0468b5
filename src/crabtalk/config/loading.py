"""Spend less of a process's start on its imports."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import LazyLoader, find_spec, module_from_spec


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


def load_at_first_use(name: str) -> None:
    """For a submodule that a library imports and seldom uses. One that it lacks is passed over."""
    spec = None if name in sys.modules else find_spec(name)
    if spec and spec.loader:
        spec.loader = LazyLoader(spec.loader)
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        package, _, child = name.rpartition(".")
        setattr(sys.modules[package], child, module)
