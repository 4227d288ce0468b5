"""Where a working folder's git repository keeps itself."""

from pathlib import Path

from msgspec import Struct

from crabtalk.config.home import pointed_to, repository_top

# Left in `commondir`, it means "this folder", which is what git assumes without the file.
NO_COMMON_DIR = b"./\n"


class Repository(Struct, frozen=True):
    """A git checkout, and the folders that hold its data."""

    top: Path
    own: Path
    """This checkout's git directory."""
    common: Path
    """The same, except in a linked worktree."""

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        """A `.git` file counts only if what it points to points back, so it cannot grant access."""
        top = repository_top(folder)
        if top is None or (top / ".git").is_symlink():
            return None
        if (top / ".git").is_dir():
            return cls(top, top / ".git", top / ".git")
        own = pointed_to(top / ".git")
        if own is None:
            return None
        if pointed_to(own / "gitdir") == top / ".git" and own.parent.name == "worktrees":
            common = own.parent.parent
            return cls(top, own, common) if (common / "objects").is_dir() else None
        is_submodule = any(own.is_relative_to(above / ".git" / "modules") for above in top.parents)
        return cls(top, own, own) if is_submodule and own.is_dir() else None

    @property
    def runnable(self) -> list[Path]:
        """What decides which programs git runs here, whether or not it exists."""
        names = (
            "config",
            "config.worktree",
            "commondir",
            "gitdir",
            "hooks",
            "modules",
            "worktrees",
        )
        paths = [
            folder / name for folder in dict.fromkeys((self.common, self.own)) for name in names
        ]
        return paths if self.own == self.top / ".git" else [*paths, self.top / ".git"]
