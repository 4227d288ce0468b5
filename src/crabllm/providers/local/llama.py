"""Where `llama-server` is, and how it is started for a model."""

import os
from contextlib import suppress
from pathlib import Path

from crabllm.errors import Fault, GatewayError
from crabllm.programs import find_program
from crabllm.providers.local.gguf_header import trained_window
from crabllm.providers.local.model_store import gguf_of
from crabllm.providers.local.models import KNOWN
from crabllm.providers.local.pool import LaunchSpec

PROGRAM = "llama-server"
DEFAULT_WINDOW_TOKENS = 32_768
"""The server takes the memory for its whole window at start, so a larger one is asked for."""
HOW_TO_INSTALL = (
    "Install llama.cpp (`brew install llama.cpp` or `conda install -c conda-forge llama.cpp`), "
    "or set LLAMA_SERVER to its llama-server"
)
# As variables, which a build that lacks the option ignores, and which the user's own override.
DEFAULTS = {"LLAMA_ARG_CACHE_RAM": "1024", "LLAMA_ARG_UI": "0", "LLAMA_ARG_WEBUI": "0"}


def installed_at(home: Path) -> Path:
    """A link to the program that an earlier run installed or found."""
    return home / "llama.cpp" / PROGRAM


def find(home: Path) -> Path | None:
    if named := os.environ.get("LLAMA_SERVER"):
        if found := find_program(named):
            return Path(found).absolute()
        problem = f"LLAMA_SERVER is {named!r}, which is not a program. Correct it or unset it"
        raise GatewayError(Fault.UNREACHABLE, problem)
    if found := find_program(PROGRAM):
        return Path(found).absolute()
    return installed_at(home).resolve() if installed_at(home).exists() else None


def remember(home: Path, program: Path) -> None:
    """Let a process with another environment find `program` too."""
    link = installed_at(home)
    link.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    if not link.exists():
        link.unlink(missing_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(program)


def window(home: Path, model: str, wanted: int | None) -> int:
    """The context size that the server gets: never more than the model was trained for."""
    path = gguf_of(home, model)
    try:
        trained = trained_window(path)
    except FileNotFoundError:
        mend = "Name a .gguf file in `models`, by its full path"
        if model in KNOWN or ":" in model:
            mend = f"Run: crabllm models pull {model}"
        problem = f"there is no model file {path}. {mend}"
    except OSError as error:
        problem = f"cannot read {path} ({error.strerror})"
    except ValueError:
        problem = f"{path} is not a whole GGUF file. Delete it and download it again"
    else:
        size = wanted or DEFAULT_WINDOW_TOKENS
        return min(size, trained or size)
    raise GatewayError(Fault.UNKNOWN_MODEL, problem)


def launch(home: Path, model: str, wanted_window: int | None) -> LaunchSpec:
    size = window(home, model, wanted_window)
    program = find(home)
    if program is None:
        raise GatewayError(Fault.UNREACHABLE, f"{PROGRAM} is not installed. {HOW_TO_INSTALL}")
    path = gguf_of(home, model)
    known = KNOWN.get(path.stem)
    # One slot, so that a conversation has the whole window. Other calls wait their turn.
    options = ("--ctx-size", str(size), "--parallel", "1", "--jinja")
    return LaunchSpec(
        model,
        (str(program), "--model", str(path), *options, *(known.options if known else ())),
        key_variable="LLAMA_API_KEY",
        environment=tuple(item for item in DEFAULTS.items() if item[0] not in os.environ),
        size=path.stat().st_size,
    )
