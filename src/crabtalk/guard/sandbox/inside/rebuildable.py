"""The folders that a tool fills again by itself, and that undo therefore leaves out."""

# This runs for every file that a command writes, and `os.path` is several times faster.
# ruff: noqa: PTH110, PTH123

import os

NAMES = frozenset(
    {
        *("node_modules", ".venv", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"),
        *(".tox", ".nox", ".gradle", ".next", ".nuxt", ".turbo", ".parcel-cache"),
    }
)
CACHE_SIGNATURE = b"Signature: 8a477f597d28d172789f06886806bc55"
"""How a `CACHEDIR.TAG` begins. Cargo puts one in `target`, and many other tools in their caches."""


def is_rebuildable_folder(folder: str) -> bool:
    name = folder.rpartition("/")[2]
    if name in NAMES or (name == "venv" and os.path.exists(f"{folder}/pyvenv.cfg")):
        return True
    tag = f"{folder}/CACHEDIR.TAG"
    if not os.access(tag, os.R_OK):
        return False
    try:
        with open(os.open(tag, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(len(CACHE_SIGNATURE)) == CACHE_SIGNATURE
    except OSError:
        return False


def rebuildable_folder_of(path: str, root: str) -> str:
    """The outermost such folder below `root` that is or holds the path. Empty if there is none."""
    folder = root.rstrip("/")
    for name in path.removeprefix(folder).split("/")[1:]:
        folder = f"{folder}/{name}"
        if is_rebuildable_folder(folder):
            return folder
    return ""


def is_activation_script(path: str) -> bool:
    """A virtual environment's scripts are rebuildable, but the user's shell runs them."""
    folder, _, name = path.rpartition("/")
    return folder.endswith("/bin") and name.lower().partition(".")[0] == "activate"
