"""What the model is told when it works in a git repository."""

import os
import subprocess
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

from crabllm.programs import system_program
from crabtalk.guard.repository import Repository
from crabtalk.plugins.files.overview import as_data

CONDUCT = """\
In this repository: read code before you change it, keep changes small, and run the tests. \
Do not commit or push unless asked."""
HEADING = "Git: "
MAX_CHANGES_CHARACTERS = 120
MAX_COMMITS = 3
MAX_CHARACTERS = 60
GIT_TIMEOUT_S = 2
NO_COMMITS, NO_BRANCH = "No commits yet on ", "HEAD (no branch)"
NO_PROGRAMS = {"core.fsmonitor": "", "core.hooksPath": os.devnull, "log.showSignature": "false"}


def describe_repository(
    cwd: Path,
    environ: Mapping[str, str],
    may_read: Callable[[Path], bool],
    redact: Callable[[str], str],
) -> str:
    """Its branch, its changed files and its last commits. It blocks."""
    repository = Repository.around(cwd)
    if repository is None:
        return ""
    git = Git(repository, environ)
    filters = git.filters()  # First, since `may_read` waits for the boundary to be drawn.
    if not may_read(repository.own):
        return ""
    status = None if filters is None else git.status(filters)
    branch = status.branch if status else git.run("branch", "--show-current")
    if branch is None:
        return ""
    name = as_data(redact(branch.strip())[:MAX_CHARACTERS])
    facts = [f"branch {name}" if name else "no branch"]
    if status:
        changes = (
            f"{'untracked' if code == '??' else code.strip()} "
            + as_data(redact(os.path.relpath(repository.top / file, cwd))[-MAX_CHARACTERS:])
            for code, file in status.changes[:1000]
            if may_read(repository.top / file)
        )
        facts.append(f"changes: {_first_few(changes) or 'none'}")
    may_have_commits = status is None or status.has_commits
    if may_have_commits and (log := git.run("log", f"-{MAX_COMMITS}", "--format=%h %s", "-z")):
        commits = (redact(line)[:MAX_CHARACTERS] for line in log.split("\0")[:-1])
        facts.append("last commits: " + ", ".join(map(as_data, commits)))
    return HEADING + "; ".join(facts)


def _first_few(changes: Iterable[str]) -> str:
    shown: list[str] = []
    room = MAX_CHANGES_CHARACTERS
    for change in changes:
        room -= len(change) + len(", ")
        if room < 0 and shown:
            return ", ".join([*shown, "and more"])
        shown.append(change)
    return ", ".join(shown)


class Status(NamedTuple):
    """What `git status` says."""

    branch: str
    """Empty if none is checked out."""
    has_commits: bool
    changes: list[tuple[str, str]]
    """Each changed file, after its two-letter code."""

    @classmethod
    def parse(cls, output: str) -> Self:
        """The first entry is such as `## main...origin/main`. No branch has dots in a row."""
        heading, *entries = output.split("\0")[:-1]
        branch = heading.removeprefix("## ").removeprefix(NO_COMMITS).partition("...")[0]
        changes = [(entry[:2], entry[3:]) for entry in entries]
        return cls("" if branch == NO_BRANCH else branch, NO_COMMITS not in heading, changes)


class Git:
    """Runs git outside the sandbox, and so with every setting off that would start a program."""

    def __init__(self, repository: Repository, environ: Mapping[str, str]) -> None:
        self._repository = repository
        self._environ = {key: environ[key] for key in ("HOME", "XDG_CONFIG_HOME") if key in environ}

    def filters(self) -> dict[str, str] | None:
        """The settings that turn each of its filters off."""
        keys = self.run("config", "--list", "--name-only", "-z")
        if keys is None:
            return None
        return {key: "" for key in keys.split("\0") if key.startswith("filter.")}

    def status(self, filters: Mapping[str, str]) -> Status | None:
        """With the branch, since starting git takes longer than its work."""
        options = ("--porcelain", "-z", "--no-renames", "--ignore-submodules=all")
        output = self.run("status", *options, "--branch", "--no-ahead-behind", settings=filters)
        return Status.parse(output) if output else None

    def run(self, *arguments: str, settings: Mapping[str, str] | None = None) -> str | None:
        """None if it fails, or is slow."""
        program, repository = system_program("git"), self._repository
        overrides = {**NO_PROGRAMS, **(settings or {})}
        if not program or any("=" in key for key in overrides):  # `-c` could not override it.
            return None
        command = [program, f"--git-dir={repository.own}", f"--work-tree={repository.top}"]
        for key, value in overrides.items():
            command += ["-c", f"{key}={value}"]
        try:
            done = subprocess.run(
                [*command, *arguments],
                cwd=repository.top,
                env={**self._environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": ""},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=GIT_TIMEOUT_S,
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        return None if done.returncode else os.fsdecode(done.stdout)
