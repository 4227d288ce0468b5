"""Settings for a process that is all ours, and that serves many callers at once."""

import gc
import resource
import sys
from contextlib import suppress

MAX_OPEN_FILES = 10_240
"""The most that macOS allows. It starts a process with 256, and Linux with 1,024."""
GC_THRESHOLD_OBJECTS = 20_000
KEPT_FREE_BYTES = 32 << 20


def allow_many_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def tune_garbage_collector() -> None:
    """A call leaves no cycles behind, so a collection only walks over the calls under way."""
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD_OBJECTS)


def keep_freed_memory() -> None:
    """Or the memory of large requests goes back to the system, to be fetched again page by page.

    glibc keeps twice as much as the largest block that it has freed; see mallopt(3). This block is
    never touched, and so costs nothing.
    """
    bytes(KEPT_FREE_BYTES // 2)


def stop_listing_generators() -> None:
    """Spare the running loop its list of async generators, which every call would add to.

    The loop keeps it to close them when it ends. Each call closes its own, even when cancelled.
    """
    sys.set_asyncgen_hooks(firstiter=None)
