"""`--worktree`: a second checkout of the repository, so that two sessions can work side by side."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import click

from crabllm import ConfigError
from crabllm.programs import search_path
from crabtalk.cli.common import CliError, safe_for_terminal
from crabtalk.config.home import Home, repository_top
from crabtalk.config.project import ProjectSettings
from crabtalk.config.trust import TrustStore
from crabtalk.config.written_folders import avoid_written_folders

NAME = re.compile(r"\w[\w.-]{0,47}")


def enter_worktree(folder: Path, name: str) -> Path:
    """The place in the worktree that matches `folder`. An empty name makes one up."""
    name = name or os.urandom(3).hex()
    if not NAME.fullmatch(name):
        raise CliError("A worktree's name is 1 to 48 letters, digits, dots, - and _.", 2)
    if _git(folder, "rev-parse", "--verify", "--quiet", "HEAD").returncode:
        raise CliError("--worktree needs a git repository with at least one commit.", 2)
    fields = _git(folder, "worktree", "list", "--porcelain", "-z").stdout.split("\0")
    checkouts = [Path(f.removeprefix("worktree ")) for f in fields if f.startswith("worktree ")]
    if not checkouts:
        raise CliError("--worktree needs git 2.36 or later.", 2)
    # Beside the main checkout, so that no search or test run in one comes across the other.
    worktree = checkouts[0].with_name(f"{checkouts[0].name}.worktrees") / name
    if worktree not in checkouts:
        _add(folder, worktree, branch=f"crabtalk/{name}")
        _carry_trust(repository_top(folder) or folder, worktree)
    elif not worktree.is_dir():
        raise CliError(f"{worktree} has been deleted. First run: git worktree prune", 2)
    click.echo(safe_for_terminal(f"Working in the worktree {worktree}."), err=True)
    inside = worktree / _git(folder, "rev-parse", "--show-prefix").stdout.removesuffix("\n")
    return inside if inside.is_dir() else worktree


def _add(folder: Path, worktree: Path, branch: str) -> None:
    is_new = _git(folder, "show-ref", "--verify", "--quiet", f"refs/heads/{branch}").returncode
    arguments = ["-b", branch, str(worktree)] if is_new else [str(worktree), branch]
    added = _git(folder, "worktree", "add", "--quiet", *arguments)
    if added.returncode:
        raise CliError(f"git could not make the worktree: {added.stderr.strip()}")


def _carry_trust(origin: Path, worktree: Path) -> None:
    """Only for what is the same as the user trusted in the checkout that it was made from."""
    home = Home()
    store = TrustStore(home)
    with suppress(ConfigError):  # The first turn reports it.
        trusted, same = store.digests(), []
        for request in ProjectSettings.load(home, worktree).waiting:
            original = origin / Path(request.subject).relative_to(worktree)
            if trusted.get(str(original)) == request.digest:
                same.append(request)
        if same:
            store.grant(same)


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    avoid_written_folders(Home())
    try:
        return subprocess.run(
            ["git", "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, "PATH": search_path()},
            text=True,
            errors="surrogateescape",
        )
    except FileNotFoundError:
        raise CliError("--worktree needs git. Install it, and try again.", 2) from None
