"""The user's global git settings, copied for the sandbox without credentials or helpers."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from crabtalk.config.atomic import replace_file
from crabtalk.guard.boundary import Boundary, Level
from crabtalk.guard.sandbox.gitconfig import as_config, settings_in_order

COPIED = re.compile(
    r"(user|author|committer)\.(name|email|useconfigonly)"
    r"|(alias|advice|am|apply|blame|branch|checkout|clean|clone|color|column|feature|fetch|gc|grep"
    r"|index|log|pack|pretty|pull|rebase|rerere|safe|stash|status|submodule|worktree|protocol)\..+"
    r"|core\.(autocrlf|eol|safecrlf|whitespace|abbrev|quotepath|commentchar|ignorecase|filemode"
    r"|precomposeunicode|symlinks|compression|excludesfile|attributesfile)"
    r"|init\.defaultbranch|commit\.(cleanup|status|template|verbose)|tag\.sort"
    r"|push\.(default|autosetupremote|followtags|recursesubmodules)|remote\.pushdefault"
    r"|(diff|merge)\.(?!external|tool|guitool|orderfile)[^.]+"
    # Without it, a large file would be committed whole.
    r"|filter\.lfs\.\w+"
    # An address that leads to SSH would lead nowhere, since the sandbox has no keys.
    r"|url\.(https?://|file://|/)[^@]*\.(push)?insteadof"
)
INCLUDE = re.compile(r"include(if\..+)?\.path")
NAMES_A_FILE = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
"""With the name under which git looks for each in `~/.config/git`."""
HOLDS_A_CREDENTIAL = re.compile(r"https?://[^/\s]*@|authorization:", re.IGNORECASE)
SIGNING = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign")
MAX_FILES = 50
MAX_FILE_BYTES = 1 << 20


class GitSettings:
    """Each included file is copied too, so that git decides each `includeIf` as usual."""

    def __init__(
        self,
        folder: Path,
        boundary: Boundary,
        environ: Mapping[str, str],
        redact: Callable[[str], str],
    ) -> None:
        self._folder = folder
        self._boundary = boundary
        self._environ = environ
        self._redact = redact
        self._user = Path(environ.get("HOME") or Path.home()).resolve()
        self._file_count = 0

    def write(self, more: Iterable[str] = ()) -> Path:
        """Returns the file for `GIT_CONFIG_GLOBAL`. A setting is a key, a newline and a value."""
        own = Path(self._environ.get("XDG_CONFIG_HOME") or self._user / ".config") / "git"
        settings = [
            f"{key}\n{self._readable_copy(own / name)}"
            for key, name in NAMES_A_FILE.items()
            if os.path.isfile(own / name)  # noqa: PTH113
        ]
        named = self._environ.get("GIT_CONFIG_GLOBAL")
        for path in [Path(named)] if named else [own / "config", self._user / ".gitconfig"]:
            settings += self._settings_of(path)
        return self._save("gitconfig", as_config([*settings, *more]))

    def _settings_of(self, file: Path) -> Iterator[str]:
        content = _read(file)
        for setting in settings_in_order(content) if content else ():
            key, _, value = setting.partition("\n")
            if INCLUDE.fullmatch(key) and self._file_count < MAX_FILES:
                name = self._next_name()
                included = self._settings_of(file.parent / self._expanded(value))
                yield f"{self._anchored(key, file)}\n{self._save(name, as_config(included))}"
            elif key in (*NAMES_A_FILE, "commit.template") and value.startswith(("/", "~/")):
                yield f"{key}\n{self._readable_copy(self._expanded(value))}"
            elif COPIED.fullmatch(key) and not self._holds_a_secret(setting):
                yield setting

    def _holds_a_secret(self, setting: str) -> bool:
        return bool(HOLDS_A_CREDENTIAL.search(setting)) or self._redact(setting) != setting

    def _anchored(self, key: str, file: Path) -> str:
        """In the sandbox, `~` and the folder of the file are other places."""
        for condition in ("includeif.gitdir:", "includeif.gitdir/i:"):
            for start, folder in (("~/", self._user), ("./", file.resolve().parent)):
                if key.startswith(condition + start):
                    return f"{condition}{folder}/{key.removeprefix(condition + start)}"
        return key

    def _expanded(self, written: str) -> Path:
        return self._user / written[2:] if written.startswith("~/") else Path(written)

    def _readable_copy(self, path: Path) -> Path:
        """A file that commands can change is not copied: it may be a link to a hidden one."""
        if any(self._boundary.level(above.resolve()) is Level.WRITE for above in path.parents):
            return path
        return self._save(self._next_name(), _read(path))

    def _next_name(self) -> str:
        self._file_count += 1
        return f"git-{self._file_count}"

    def _save(self, name: str, content: bytes) -> Path:
        path = self._folder / name
        if not path.exists() or _read(path) != content:
            replace_file(path, content)
        return path


def without_signing() -> dict[str, str]:
    """The sandbox has no keys. Variables beat the repository's settings and the system's."""
    variables = {"GIT_CONFIG_COUNT": str(len(SIGNING))}
    for number, key in enumerate(SIGNING):
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = "false"
    return variables


def _read(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(MAX_FILE_BYTES)
    return b""
