"""What a session may read and write. The file tools and every sandbox obey this one map."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from pathlib import Path

from msgspec import Struct

from crabtalk.config.home import Home
from crabtalk.guard.repository import Repository

# Programs and packages only: the files beside these that hold registry tokens stay hidden.
TOOLCHAINS = (
    *(".pyenv", ".rbenv", ".nvm", ".asdf", ".volta", ".sdkman", ".rustup", ".ghcup", ".opam"),
    *(".cargo/bin", ".cargo/registry", ".cargo/git", ".m2/repository", ".bun/bin", ".deno/bin"),
    *(".local/bin", ".local/lib", ".local/pipx", ".local/share/pipx", ".local/share/mise"),
    *(".local/share/uv/python", ".local/share/uv/tools", ".local/share/fnm", ".local/share/pnpm"),
    *(".virtualenvs", ".conda/envs", ".nix-profile", ".config/git/ignore"),
)
HOST_PRIVATE = ("/proc", "/dev", "/run/user", "/run/secrets", "/run/credentials", "/etc/shadow")
OWN_CODE = (
    Path(__file__).resolve().parents[2],
    Path(sys.prefix),
    Path(sys.base_prefix),
)


class Level(IntEnum):
    HIDDEN = 0
    READ = 1
    WRITE = 2


class Boundary(Struct, frozen=True, kw_only=True):
    cwd: Path
    scratch: Path
    """The session's private temporary folder."""
    levels: Mapping[Path, Level]
    """The nearest entry at or above a path decides."""
    repository: Repository | None

    def level(self, path: Path) -> Level:
        return next(self.levels[each] for each in (path, *path.parents) if each in self.levels)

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
) -> Boundary:
    user = Path.home().resolve()
    levels = {Path("/"): Level.READ}
    levels |= dict.fromkeys(_resolved(map(Path, HOST_PRIVATE)), Level.HIDDEN)
    if user.is_dir() and user != Path("/"):
        levels |= _user_home(user)
    for place in _resolved(Path(path).expanduser() for path in hidden):
        levels = {p: level for p, level in levels.items() if place not in p.parents}
        levels[place] = Level.HIDDEN

    def mark(paths: Iterable[Path], level: Level) -> None:
        # Whatever holds the user's home, or lies in ours, is never opened up as a whole.
        for path in _resolved(paths):
            if not user.is_relative_to(path) and not path.is_relative_to(home.root):
                levels[path] = level

    def level(path: Path) -> Level:
        return next(levels[each] for each in (path, *path.parents) if each in levels)

    toolchains = [user / name for name in TOOLCHAINS]
    toolchains += [Path(environ.get(name, "")) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    on_path = map(Path, environ.get("PATH", "").split(os.pathsep))
    toolchains += [folder for folder in on_path if folder.name in ("bin", "shims")]
    # A link in the working folder is the agent's to make, so it must not reveal anything.
    toolchains = [
        path for path in toolchains if path.is_absolute() and not path.is_relative_to(cwd)
    ]
    mark((p for p in _resolved([*toolchains, *OWN_CODE]) if level(p) is Level.HIDDEN), Level.READ)

    repository = Repository.around(cwd)
    # To git, a checkout that is hidden would look as if its files had been deleted.
    if repository and repository.top != cwd and level(repository.top) is Level.HIDDEN:
        repository = None
    if repository and user.is_relative_to(repository.top):
        repository = None
    git = [repository.common, repository.own] if repository else []
    mark([cwd, *git], Level.WRITE)
    listed = [cwd / Path(path).expanduser() for path in writable]
    # A link in a folder that the agent can write is the agent's to point anywhere.
    opened = [folder for folder in _resolved([cwd, *listed]) if not user.is_relative_to(folder)]
    for path in listed:
        holders = _resolved(link.parent for link in filter(os.path.islink, (path, *path.parents)))
        if not any(holder.is_relative_to(folder) for holder in holders for folder in opened):
            mark([path], Level.WRITE)
    if repository and level(repository.top) is Level.READ:
        mark([repository.top], Level.READ)  # Named, so that it shows under a private /tmp too.
    # The daemon will run this code later, outside any sandbox.
    mark((path for path in _resolved(OWN_CODE) if level(path) is Level.WRITE), Level.READ)
    # A private /tmp shows only the newest of the host's, and no sandbox starts without our code.
    mark((path for path in _resolved(OWN_CODE) if path.is_relative_to("/tmp")), Level.READ)

    scratch = home.temporary / str(session) / "tmp"
    levels |= {home.root: Level.HIDDEN, home.temporary.parent: Level.HIDDEN}
    shown = (home.output / str(session), scratch.parent)
    levels |= dict.fromkeys(shown, Level.READ)
    for folder in _resolved(skills):
        holds_secrets = user.is_relative_to(folder) or home.root.is_relative_to(folder)
        if level(folder) is Level.HIDDEN and not holds_secrets:
            levels[folder] = Level.READ
    levels[scratch] = Level.WRITE
    return Boundary(cwd=cwd, scratch=scratch, levels=levels, repository=repository)


def _user_home(user: Path) -> dict[Path, Level]:
    """Hidden as a whole, so that dotfiles made later are too, with the rest shown again."""
    levels = {user: Level.HIDDEN}
    with os.scandir(user) as entries:
        for entry in entries:
            private = entry.name.startswith(".") or entry.name == "Library"
            if not entry.is_symlink():
                if not private:
                    levels.setdefault(Path(entry.path), Level.READ)
            elif private:
                for target in _resolved([Path(entry.path)]):
                    if target.is_relative_to(user) or not _is_shared(target, user):
                        levels[target] = Level.HIDDEN
    return levels


def _is_shared(target: Path, user: Path) -> bool:
    """Whether hiding it would hide more than a dotfile that is kept elsewhere."""
    system = any(map(target.is_relative_to, (*HOST_PRIVATE, "/usr", "/etc", "/nix", "/var/tmp")))
    return system or len(target.parts) < 3 or user.is_relative_to(target)


def _resolved(paths: Iterable[Path]) -> list[Path]:
    return [Path(os.path.realpath(path)) for path in paths if os.path.exists(path)]  # noqa: PTH110
