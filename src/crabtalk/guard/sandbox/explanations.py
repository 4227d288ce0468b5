"""Tell the model when a command's failure looks like the sandbox's doing, and what it can do."""

import re
from collections.abc import Sequence
from pathlib import Path

from crabtalk.guard.boundary import Boundary, Level

LOOKS_BLOCKED = re.compile(
    r"read-only file system|permission denied|operation not permitted|network is unreachable"
    r"|resource busy|host key verification failed|failed to sign|connect to the docker",
    re.IGNORECASE,
)
UNSANDBOXED_HINT = (
    "If the task needs that, run it again with unsandboxed=true, which asks the user."
)
IN_PLAN_MODE = (
    "[In plan mode the sandbox is read-only. Put this in your plan; "
    "the user can then leave plan mode.]"
)
HOME_IS_HIDDEN = (
    "The sandbox hides the user's home from commands. "
    "The read, glob and grep tools can ask the user to open a folder."
)


def explain(boundary: Boundary, output: str, failed: bool, repairs: Sequence[str]) -> str:
    """Empty if there is nothing to say. `repairs` name what was undone in the repository."""
    remarks = list(repairs)
    # A script may go on after a write that failed, and then end well.
    met_read_only = "read-only file system" in output.lower()
    if met_read_only or (failed and LOOKS_BLOCKED.search(output)):
        is_plan_mode = boundary.level(boundary.home) is not Level.WRITE
        if is_plan_mode:
            return IN_PLAN_MODE
        remarks.append(_what_is_blocked(boundary))
    elif failed and _names_hidden_path(boundary, output):
        remarks.append(HOME_IS_HIDDEN)
    return f"[{' '.join(remarks)} {UNSANDBOXED_HINT}]" if remarks else ""


def _what_is_blocked(boundary: Boundary) -> str:
    outermost = (path for path in boundary.journalled if not boundary.is_inside_writable(path))
    places = ", ".join([*map(str, outermost), "its own $HOME and $TMPDIR"])
    return (
        f"The sandbox may have blocked this: it allows writes only in {places}, hides the "
        "user's home and the machine's Unix sockets, and keeps git's hooks and most of its "
        "config read-only."
    )


def _names_hidden_path(boundary: Boundary, output: str) -> bool:
    user = Path.home().resolve()
    path_in_home = re.compile(re.escape(str(user)) + r"/[^:'\"]+")
    for line in output.splitlines()[-50:]:
        if "No such file" not in line:
            continue
        # What is missing in the sandbox's home may be there in the user's.
        named = path_in_home.findall(line.replace(str(boundary.home), str(user)))
        if not all(boundary.may_read(Path(path)) for path in named):
            return True
    return False
