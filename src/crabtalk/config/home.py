"""Where everything is kept."""

import os
import zlib
from functools import cached_property
from pathlib import Path

from crabtalk.config.atomic import replace_file
from crabtalk.config.formats import refuse_newer

WORKSPACE_NAME = "crabtalk-workspace"
FORMAT = 1
"""Of the home's layout, and of every file in it that states no format of its own."""
# A Unix socket's path holds 104 bytes on macOS and 108 on Linux.
MAX_SOCKET_PATH_BYTES = 100


class Home:
    """The path of every file and folder under `~/.crabtalk`, or `$CRABTALK_HOME`."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        chosen = root or os.environ.get("CRABTALK_HOME") or "~/.crabtalk"
        self.root = Path(chosen).expanduser().resolve()
        self.format = self.root / "format.json"
        self.config = self.root / "config.toml"
        self.keys = self.root / "keys.toml"
        self.channel_files = {n: self.root / "config" / f"{n}.toml" for n in ("telegram", "wechat")}
        self.channels = self.root / "channels"
        self.manifest = self.root / "local" / "CrabTalk.toml"
        self.agent_prompts = self.root / "local" / "agents"
        self.skills = self.root / "local" / "skills"
        self.packages = self.root / "packages"
        self.hub = self.root / "hub"
        self.checkouts = self.root / ".cache" / "repos"
        self.mcp = self.root / "mcp"
        self.mcp_tokens = self.root / "tokens"
        self.services = self.root / "services"
        self.quarantine = self.root / "quarantine"
        self.backups = self.root / "backups"
        self.imported = self.root / "imported.json"
        self.trash = self.root / "trash"
        self.session_tmp = self.root / "tmp"
        self.identity = self.root / "Crab.md"
        self.profile_files = (self.root / "SOUL.md", self.root / "USER.md")
        self.heartbeat = self.root / "HEARTBEAT.md"
        self.crons = self.root / "crons.toml"
        self.proposals = self.root / "proposals"
        self.evals = self.root / "evals"
        self.trusted = self.root / "trusted.json"
        self.written_folders = self.root / "written-folders"
        self.history = self.root / "history"
        self.sessions = self.root / "sessions"
        self.output = self.root / "output"
        self.cache = self.root / "cache"
        self.sandbox_homes = self.cache / "homes"
        self.authority_key = self.cache / "authority" / "key.pem"
        self.log = self.root / "logs" / "crabtalk.log"
        self.run = self.root / "run"
        self.lock = self.run / "crabtalk.lock"
        self.port = self.run / "crabtalk.port"
        self.token = self.run / "crabtalk.token"
        self.dashboard_secret = self.run / "dashboard.secret"
        self.named_socket = self.run / "crabtalk.sock"

    @property
    def socket(self) -> Path:
        """Where the daemon listens. If that is not `named_socket`, that name links here."""
        if len(bytes(self.named_socket)) <= MAX_SOCKET_PATH_BYTES:
            return self.named_socket
        return self.temporary.with_suffix(".sock")

    @cached_property
    def temporary(self) -> Path:
        """A short path of this home's own, in a folder that only this user can enter."""
        # Not $TMPDIR, which may be long itself and differs between callers.
        folder = Path(f"/tmp/crabtalk-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise PermissionError(f"{folder} is not private to you. Remove it")
        root = bytes(self.root)
        return folder.resolve() / f"{zlib.crc32(root):08x}{zlib.adler32(root):08x}"

    def service_record(self, name: str) -> Path:
        """It exists while the service is installed."""
        return self.services / f"{name}.json"

    def check(self) -> None:
        """Raises `NewerFormat`."""
        refuse_newer(self.format, FORMAT)

    def create(self) -> None:
        self.check()
        for folder in (self.root, self.run, self.sessions, self.cache, self.log.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.format.exists():
            replace_file(self.format, b'{"format": %d}\n' % FORMAT)


def repository_top(folder: Path) -> Path | None:
    """The top of the git checkout that a working folder is in."""
    top = str(folder).rstrip("/")  # As text, since every turn asks a dozen times.
    while not _is_git_entry(f"{top}/.git"):
        if not top:
            return None
        top = top.rpartition("/")[0]
    return Path(top or "/")


def _is_git_entry(path: str) -> bool:
    """A file that points to a git directory, or a folder with anything in it."""
    try:
        with os.scandir(path) as entries:
            return any(entries)
    except OSError:
        return os.access(path, os.F_OK)


def pointed_to(pointer: Path) -> Path | None:
    """The folder that one of git's pointer files, such as a worktree's `.git`, names."""
    try:
        if not pointer.is_file() or pointer.stat().st_size > 4096:
            return None
        # Exactly as git reads it: a further space would be part of the path.
        written = pointer.read_bytes().removeprefix(b"gitdir: ").rstrip(b"\r\n")
        return (pointer.parent / os.fsdecode(written)).resolve()
    except (OSError, ValueError, RuntimeError):
        return None


def default_workspace() -> Path:
    """The working folder of a session whose client names none."""
    folder = Path.home() / WORKSPACE_NAME
    folder.mkdir(exist_ok=True)
    return folder
