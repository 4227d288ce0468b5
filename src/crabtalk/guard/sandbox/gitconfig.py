"""Read git's own files with git, without running anything that they name."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from crabllm.programs import system_program

HARMLESS = re.compile(
    r"(core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode"
    r"|symlinks|autocrlf|eol|sparsecheckout\w*)|user\.(name|email)|extensions\.(objectformat"
    r"|refstorage)|(commit|tag)\.gpgsign|init\.defaultbranch|pull\.(rebase|ff)|push\.default"
    r"|branch\..+\.(merge|rebase|description|vscode-merge-base|github-pr-[\w-]+)|lfs\.repositoryformatversion"
    r"|remote\..+\.(fetch|tagopt|gh-resolved)|submodule\..+\.active)\n.*"
    r"|submodule\..+\.update\n(checkout|rebase|merge|none)"
    r"|(branch\..+\.(push)?remote|(remote|submodule)\..+\.url)\n(?!-|.*::).*"
)
"""Settings, each as its key, a newline and its value, that cannot make git run a program."""
UNREADABLE = "unreadable"
NO_USER_SETTINGS = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_NO_LAZY_FETCH": "1",
}


def settings_in(config: bytes) -> set[str]:
    return set(settings_in_order(config))


def settings_in_order(config: bytes) -> list[str]:
    if b"\0" in config:
        return [UNREADABLE]
    return _git("config", "--file", "-", "--no-includes", "--list", "-z", stdin=config)


def added_to(trusted: bytes, config: bytes) -> set[str]:
    return settings_in(config) - (settings_in(trusted) - {UNREADABLE})


def submodules_in(git_folder: Path) -> list[str]:
    entries = _git(f"--git-dir={git_folder}", "ls-files", "--stage", "-z")
    return [entry.partition("\t")[2] for entry in entries if entry.startswith("160000 ")]


def staged_entries(git_folder: Path, index: Path) -> list[str] | None:
    """What an index file has staged. None if git cannot read it."""
    env = {**NO_USER_SETTINGS, "GIT_INDEX_FILE": str(index)}
    entries = _git(f"--git-dir={git_folder}", "ls-files", "--stage", "-z", env=env)
    return None if UNREADABLE in entries else entries


def hook_paths(cwd: Path, environ: Mapping[str, str]) -> list[str]:
    """The folder of hooks and the further config files that git's settings name, as written."""
    wanted = r"^(core\.hookspath|include\.path|includeif\..*\.path)$"
    command = ("-C", str(cwd), "config", "--includes", "-z", "--get-regexp", wanted)
    settings = (found.partition("\n") for found in _git(*command, env=_user_settings(environ)))
    return [value for _, _, value in settings if value and value != os.devnull]


def written(settings: Iterable[str]) -> bytes:
    """A config file of those among `settings` that are harmless."""
    return as_config(filter(HARMLESS.fullmatch, settings))


def as_config(settings: Iterable[str]) -> bytes:
    lines = []
    for setting in settings:
        key, has_value, value = setting.partition("\n")
        section, *middle, name = key.split(".")
        header = f"{section} {_quoted('.'.join(middle))}" if middle else section
        lines.append(f"[{header}]\n\t{name} = {_quoted(value if has_value else 'true')}\n")
    return os.fsencode("".join(lines))


def _user_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables by which git finds the user's own settings."""
    kept = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
    return {name: environ[name] for name in kept if name in environ}


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n"))


def _git(
    *arguments: str, stdin: bytes = b"", env: Mapping[str, str] = NO_USER_SETTINGS
) -> list[str]:
    git = system_program("git")
    if not git:
        return [UNREADABLE]
    command = [git, "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}", *arguments]
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, cwd="/", env=env, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        return [UNREADABLE]
    entries = os.fsdecode(done.stdout).split("\0")[:-1]
    if done.returncode:
        entries.append(UNREADABLE)
    return entries
