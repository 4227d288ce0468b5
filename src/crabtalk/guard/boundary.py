"""What a session may read and write. The file tools and every sandbox obey this one map."""

import hashlib
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from crabtalk.config.home import Home
from crabtalk.guard.repository import Repository

# Programs and packages only: the files beside these that hold registry tokens stay hidden.
TOOLCHAINS = (
    *(".pyenv", ".rbenv", ".nvm", ".asdf", ".volta", ".sdkman", ".rustup", ".ghcup", ".opam"),
    *(".cargo/bin", ".cargo/registry", ".cargo/git", ".m2/repository", ".bun/bin", ".deno/bin"),
    *(".local/bin", ".local/lib", ".local/pipx", ".local/share/pipx", ".local/share/mise"),
    *(".local/share/uv/python", ".local/share/uv/tools", ".local/share/fnm", ".local/share/pnpm"),
    *(".virtualenvs", ".conda/envs", ".nix-profile", ".config/git/ignore"),
    *("miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba", "go/bin", "go/pkg"),
    *("sdk", "flutter", "Android/Sdk", "perl5", "R", "/home/linuxbrew"),
)
TOOLCHAIN_VARIABLES = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT", "ANDROID_HOME"),
    *("RUSTUP_HOME", "PYENV_ROOT"),
)
BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
"""What the programs in a `bin` folder on the PATH need from the folder above it."""
PERSONAL_PLACES = ("/home", "/Users", "/root", "/media", "/mnt", "/run/media", "/Volumes")
"""Other people's homes, and other disks."""
HOST_PRIVATE = ("/proc", "/dev", "/run/user", "/run/secrets", "/run/credentials", "/etc/shadow")
OWN_CODE = (
    Path(__file__).resolve().parents[2],
    Path(sys.prefix),
    Path(sys.base_prefix),
)


class Level(IntEnum):
    """What a session may do in one place."""

    HIDDEN = 0
    READ = 1
    WRITE = 2


class Boundary(Struct, frozen=True, kw_only=True, dict=True):
    """The places that one session may read and write."""

    cwd: Path
    scratch: Path
    """The session's private temporary folder."""
    levels: Mapping[Path, Level]
    """The nearest entry at or above a path decides."""
    repository: Repository | None
    private_tmp: Path | None = None
    """The folder that stands in for `/tmp`, in a sandbox that can mount one."""
    project_home: Path | None = None
    """The home that commands get in this project, from session to session."""
    user_folders: frozenset[Path] = frozenset()
    """The readable folders that hold the user's own files, not the system's or a toolchain's."""
    private: frozenset[Path] = frozenset()
    """Hidden by name, as against merely not shown. No approval opens one of these as a whole."""

    @property
    def home(self) -> Path:
        """What `$HOME` is in the sandbox."""
        return self.project_home or self.scratch / "home"

    @property
    def git_folder(self) -> Path:
        """Where the repository's config and hooks are, or would be after `git init`."""
        return self.repository.common if self.repository else self.cwd / ".git"

    @property
    def disposable(self) -> tuple[Path, Path]:
        """The writable folders that hold nothing of the user's."""
        return self.scratch, self.home

    @property
    def journalled(self) -> list[Path]:
        """The folders whose changes undo takes back."""
        writable = (path for path, level in self.levels.items() if level is Level.WRITE)
        return [path for path in writable if path not in self.disposable]

    @cached_property
    def outermost_writable(self) -> frozenset[Path]:
        writable = (path for path, level in self.levels.items() if level is Level.WRITE)
        return frozenset(path for path in writable if not self.is_inside_writable(path))

    def entry_for(self, path: Path) -> Path:
        return _nearest(self._entries, path)

    @cached_property
    def _entries(self) -> dict[str, Path]:
        return {str(path): path for path in self.levels}

    def level(self, path: Path) -> Level:
        return self.levels[self.entry_for(path)]

    def folder_to_open(self, path: Path) -> Path | None:
        """The folder that approving a read of this hidden path opens, if it is an ordinary one."""
        folder, entry = path if path.is_dir() else path.parent, self.entry_for(path)
        if self.levels[entry] is not Level.HIDDEN or entry in self.private:
            return None
        names = folder.relative_to(entry).parts if entry in folder.parents else ()
        return folder if names and not any(map(_is_private_name, names)) else None

    def adjusted(self, opened: Iterable[Path], hidden: Collection[Path]) -> "Boundary":
        """With more folders to read, and more files hidden."""
        shown = {path for path in opened if not self.may_read(path)}
        if not (shown or hidden):
            return self
        levels = dict(self.levels) | dict.fromkeys(shown, Level.READ)
        levels |= dict.fromkeys(hidden, Level.HIDDEN)
        return replace(self, levels=levels, user_folders=self.user_folders | shown)

    def read_only(self) -> "Boundary":
        """Only the session's temporary folder can be written."""
        levels = {path: min(level, Level.READ) for path, level in self.levels.items()}
        return replace(self, levels=levels | {self.scratch: Level.WRITE})

    def may_read(self, path: Path) -> bool:
        return self.level(path) >= Level.READ

    def may_write(self, path: Path) -> bool:
        """For the file tools, which have no business in a git directory."""
        in_git = self.repository is not None and path.is_relative_to(self.repository.common)
        below = path.relative_to(self.cwd) if path.is_relative_to(self.cwd) else path
        in_git = in_git or ".git" in map(str.lower, below.parts)
        return self.level(path) is Level.WRITE and not in_git

    def is_inside_writable(self, path: Path) -> bool:
        return any(self.levels.get(above) is Level.WRITE for above in path.parents)


def draw(
    home: Home,
    session: int,
    cwd: Path,
    writable: Sequence[str],
    environ: Mapping[str, str],
    skills: Iterable[Path] = (),
    hidden: Sequence[str] = (),
    readable: Sequence[str] = (),
    lasting_home: bool = False,
) -> Boundary:
    """`writable`, `hidden` and `readable` are the settings of those names."""
    draft = _Draft(home, cwd)
    named = _resolved(Path(path).expanduser() for path in hidden)
    draft.hide_by_name(named)
    draft.show_toolchains(environ)
    shown = set(_resolved(_listed(readable, cwd, writable))) - set(named)
    user_folders = draft.open_folders(sorted(shown), Level.READ)
    repository = draft.open_repository()
    user_folders += draft.open_folders([cwd, *_listed(writable, cwd, writable)], Level.WRITE)
    if repository and draft.level(repository.top) is Level.READ:
        user_folders.append(repository.top)
    draft.protect_own_code()

    scratch = home.temporary / str(session) / "tmp"
    draft.hide_by_name([home.root, home.temporary.parent], with_contents=False)
    for folder in (home.output / str(session), scratch.parent):
        draft.levels[folder] = Level.READ
    draft.show_skills(skills)
    draft.levels[scratch] = Level.WRITE
    project_home = None
    if lasting_home:
        project_home = home.sandbox_homes / _project_name(repository, cwd)
        draft.levels[project_home] = Level.WRITE
    return Boundary(
        cwd=cwd,
        scratch=scratch,
        levels=draft.levels,
        repository=repository,
        private_tmp=home.session_tmp / str(session) / "tmp",
        project_home=project_home,
        user_folders=frozenset(user_folders),
        private=frozenset(draft.private),
    )


class _Draft:
    """A boundary while it is drawn. It starts with the system shown and every home hidden."""

    def __init__(self, home: Home, cwd: Path) -> None:
        self._home = home
        self._cwd = cwd
        self._user = Path.home().resolve()
        self.levels = {Path("/"): Level.READ}
        self.private: set[Path] = set()
        personal = set(_resolved([*map(Path, PERSONAL_PLACES), self._user])) - {Path("/")}
        self.levels |= dict.fromkeys(sorted(personal), Level.HIDDEN)
        self.hide_by_name([*_resolved(map(Path, HOST_PRIVATE)), *_dotfiles_elsewhere(self._user)])

    def level(self, path: Path) -> Level:
        return self.levels[_nearest({str(entry): entry for entry in self.levels}, path)]

    def hide_by_name(self, places: Iterable[Path], with_contents: bool = True) -> None:
        for place in places:
            if with_contents:
                self.levels = {
                    p: level for p, level in self.levels.items() if not is_within(p, place)
                }
            self.levels[place] = Level.HIDDEN
            self.private.add(place)

    def open_folders(self, paths: Iterable[Path], level: Level) -> list[Path]:
        """Whatever holds the user's home, or lies in ours, is never opened up as a whole."""
        opened = [
            path
            for path in _resolved(paths)
            if not is_within(self._user, path) and not is_within(path, self._home.root)
        ]
        self.levels |= dict.fromkeys(opened, level)
        return opened

    def show_toolchains(self, environ: Mapping[str, str]) -> None:
        toolchains = toolchains_of(self._user)
        toolchains += [Path(environ[name]) for name in TOOLCHAIN_VARIABLES if name in environ]
        for folder in map(Path, environ.get("PATH", "").split(os.pathsep)):
            if folder.name in ("bin", "shims"):
                toolchains.append(folder)
            if folder.name == "bin" and folder.parent != self._user:
                toolchains += _present_in(folder.parent, BESIDE_BIN)
        # A link in the working folder is the agent's to make, so it must not reveal anything.
        is_writable = not is_within(self._user, self._cwd)
        trusted = [
            path
            for path in toolchains
            if path.is_absolute() and not (is_writable and is_within(path, self._cwd))
        ]
        for path in sorted(set(_resolved([*trusted, *OWN_CODE]))):
            if self.level(path) is Level.HIDDEN:
                self.open_folders([path], Level.READ)

    def open_repository(self) -> Repository | None:
        """Git needs its own folder to write in, and the whole checkout to read."""
        repository = Repository.around(self._cwd)
        if repository is None or self._user.is_relative_to(repository.top):
            return None
        if repository.top != self._cwd:
            # To git, a checkout that is hidden would look as if its files had been deleted.
            if self._is_private(repository.top):
                return None
            self.open_folders([repository.top], Level.READ)
        self.open_folders([repository.common, repository.own], Level.WRITE)
        return repository

    def protect_own_code(self) -> None:
        for path in _resolved(OWN_CODE):
            # The daemon will run it later, outside any sandbox. And no sandbox starts without it,
            # though a private /tmp shows only the newest of the host's entries.
            if self.level(path) is Level.WRITE or path.is_relative_to("/tmp"):
                self.open_folders([path], Level.READ)

    def show_skills(self, folders: Iterable[Path]) -> None:
        for folder in _resolved(folders):
            holds_secrets = any(p.is_relative_to(folder) for p in (self._user, self._home.root))
            if self.level(folder) is Level.HIDDEN and not holds_secrets:
                self.levels[folder] = Level.READ

    def _is_private(self, path: Path) -> bool:
        if self.level(path) is not Level.HIDDEN:
            return False
        in_dotfile = self._user in path.parents and _is_private_name(
            path.relative_to(self._user).parts[0]
        )
        return in_dotfile or any(map(path.is_relative_to, self.private))


def toolchains_of(user: Path) -> list[Path]:
    return _present_in(user, TOOLCHAINS)


def _present_in(folder: Path, names: Iterable[str]) -> list[Path]:
    """Few of them exist, and a `Path` takes longer to make than a name takes to try."""
    paths = (os.path.join(folder, name) for name in names)  # noqa: PTH118
    return [Path(path) for path in paths if os.access(path, os.F_OK)]


def is_within(path: Path, folder: Path) -> bool:
    """`is_relative_to` for absolute paths. It compares text, which is ten times as fast."""
    return f"{path}/".startswith(f"{folder}".rstrip("/") + "/")


def _nearest(entries: Mapping[str, Path], path: Path) -> Path:
    """This runs for every file that a command changes, so it compares text and not paths."""
    text = str(path)
    while text and text not in entries:
        text = text.rpartition("/")[0]
    return entries[text or "/"]


def _project_name(repository: Repository | None, cwd: Path) -> str:
    """All of a repository's folders and worktrees are one project."""
    place = repository.common if repository else cwd
    place = place.parent if place.name == ".git" else place
    readable = re.sub(r"[^\w.-]", "_", place.name, flags=re.ASCII)[:24]
    return f"{readable}-{hashlib.sha256(bytes(place)).hexdigest()[:16]}"


def _listed(paths: Sequence[str], cwd: Path, writable: Sequence[str]) -> list[Path]:
    """Without those behind a link in a writable folder, which the agent can point anywhere."""
    if not paths:
        return []
    user = Path.home().resolve()
    folders = _resolved([cwd, *(cwd / Path(path).expanduser() for path in writable)])
    folders = [folder for folder in folders if not user.is_relative_to(folder)]
    listed = []
    for path in (cwd / Path(path).expanduser() for path in paths):
        holders = _resolved(link.parent for link in filter(os.path.islink, (path, *path.parents)))
        if not any(holder.is_relative_to(folder) for holder in holders for folder in folders):
            listed.append(path)
    return listed


def _is_private_name(name: str) -> bool:
    return name.startswith(".") or name == "Library"


def _dotfiles_elsewhere(user: Path) -> list[Path]:
    """Where links such as `~/.ssh` and `~/.config/gh` lead."""
    if user == Path("/"):
        return []
    links = [path for path in _links_in(user) if _is_private_name(path.name)]
    inside = [path for path in _resolved(links) if path.is_relative_to(user)]
    targets = _resolved([*links, *_links_in(user / ".config")])
    return inside + [p for p in targets if not (p.is_relative_to(user) or _is_shared(p, user))]


def _links_in(folder: Path) -> list[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        return [Path(entry.path) for entry in entries if entry.is_symlink()]
    return []


def _is_shared(target: Path, user: Path) -> bool:
    """Whether hiding it would hide more than a dotfile that is kept elsewhere."""
    system = any(map(target.is_relative_to, (*HOST_PRIVATE, "/usr", "/etc", "/nix", "/var/tmp")))
    return system or len(target.parts) < 3 or user.is_relative_to(target)


def _resolved(paths: Iterable[Path]) -> list[Path]:
    return [Path(os.path.realpath(path)) for path in paths if os.path.exists(path)]  # noqa: PTH110
