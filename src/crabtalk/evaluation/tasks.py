"""Tasks and sets of them, as their files give them."""

import hashlib
import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from crabllm import ConfigError
from crabllm.config.checking import BadSetting, checked, nearest
from crabllm.config.source import Source, Sources
from crabtalk.config.home import Home
from crabtalk.config.names import NAME, NAME_ADVICE, RULE, RULE_ADVICE

CORE = Path(__file__).with_name("core")
EVERYDAY = CORE.with_name("everyday")
MANIFEST = "set.toml"
COMPACT = "/compact"
RESTART = "/restart"
CLEAR = "/clear"
ACTIONS = (COMPACT, RESTART, CLEAR)
MAX_TASKS = 500
MAX_ITEMS = {"steps": 50, "checks": 50, "files": 200}
T = TypeVar("T")


class Check(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One condition that must hold when a task is over."""

    of: Literal["answer", "calls", "memory", "jobs", "file", "unchanged", "run"]
    path: str = ""
    command: str = ""
    has: str = ""
    lacks: str = ""

    def __post_init__(self) -> None:
        takes = {"path": ("file", "unchanged"), "command": ("run",)}
        for key, kinds in takes.items():
            if bool(getattr(self, key)) != (self.of in kinds):
                verb = "needs a" if self.of in kinds else "takes no"
                raise ValueError(f"a check of `{self.of}` {verb} `{key}`")
        if not (self.path or self.command or self.has or self.lacks):
            raise ValueError(f"a check of `{self.of}` needs `has` or `lacks`")
        if self.path:
            _check_path(self.path)
        for pattern in (self.has, self.lacks):
            if "\b" in pattern:
                raise ValueError("in \"double quotes\" \\b is a backspace. Use 'single' ones")
            try:
                re.compile(pattern)
            except (re.error, OverflowError, RecursionError) as error:
                advice = "Put \\ before a sign that stands for itself"
                raise ValueError(f"{pattern[:80]!r} is no pattern ({error}). {advice}") from None


class Task(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A task's file: what the agent is given and told, and how it is checked."""

    about: str = ""
    steps: tuple[str, ...]
    checks: tuple[Check, ...]
    files: dict[str, str] = field(default_factory=dict)
    mode: Literal["plan", "ask", "accept-edits", "auto"] = "auto"
    deny: tuple[str, ...] = ()
    members: tuple[Literal["explore", "worker"], ...] = ("explore",)
    max_steps: Annotated[int, Meta(ge=1, le=1000)] = 25
    timeout: Annotated[float, Meta(gt=0, le=7200)] = 600

    def __post_init__(self) -> None:
        for key, most in MAX_ITEMS.items():
            if len(getattr(self, key)) > most:
                raise ValueError(f"a task has at most {most} `{key}`. Split it")
        if not (self.steps and self.checks):
            raise ValueError("a task needs at least one of `steps` and one of `checks`")
        for before, step in zip((CLEAR, *self.steps), self.steps, strict=False):
            if not step.strip() or (re.match(r"/[\w-]*(\s|$)", step) and step not in ACTIONS):
                raise ValueError(f"a step is a message or one of: {', '.join(ACTIONS)}")
            if step == COMPACT and before in ACTIONS:
                raise ValueError(f"{COMPACT} needs a message just before it")
        # These go into a config file, where a reference could fetch a provider's key.
        if not all(RULE.fullmatch(rule) and "${" not in rule for rule in self.deny):
            raise ValueError(f"in `deny`, {RULE_ADVICE}")
        for path in self.files:
            _check_path(path)
            if above := self.files.keys() & map(str, PurePosixPath(path).parents):
                raise ValueError(f"{above.pop()!r} is both a file and a folder. Rename one")
        for check in self.checks:
            if check.of == "unchanged" and check.path not in self.files:
                advice = nearest(check.path, list(self.files))
                raise ValueError(f"{check.path!r} is not in [files], so cannot change. {advice}")

    @property
    def digest(self) -> str:
        """Tells that a task was edited, even if its set kept its version."""
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()[:12]


class Manifest(Struct, frozen=True):
    """A set's `set.toml`."""

    name: str
    version: Annotated[int, Meta(ge=1, le=10**9)]

    def __post_init__(self) -> None:
        if not NAME.fullmatch(self.name):
            raise ValueError(NAME_ADVICE)


@dataclass(frozen=True)
class TaskSet:
    """A named set of tasks, as it was loaded."""

    name: str
    version: int
    folder: Path
    tasks: dict[str, Task]


def load_set(home: Home, wanted: str, patterns: tuple[str, ...] = ()) -> TaskSet:
    """By name or by path, with only the tasks that match a pattern. Raises `ConfigError`."""
    named = {path.parent.name: path.parent for path in home.evals.glob(f"sets/*/{MANIFEST}")}
    named.setdefault(EVERYDAY.name, EVERYDAY)  # Somebody may have a set of that name already.
    named[CORE.name] = CORE
    folder = named.get(wanted) or Path(wanted).absolute()
    if os.path.isfile(folder):  # noqa: PTH113
        raise ConfigError(f"A set is a folder. Try: --set {folder.parent} --task {folder.stem}")
    if not os.path.isfile(folder / MANIFEST):  # noqa: PTH113
        raise ConfigError(
            f"There is no set {wanted[:200]!r}. {nearest(wanted, list(named))} Your own is a "
            f'folder of tasks with a {MANIFEST} that holds name = "mine" and version = 1.'
        )
    manifest = _read(folder / MANIFEST, Manifest)
    paths = sorted(path for path in folder.glob("[!.]*.toml") if path.name != MANIFEST)
    if not 0 < len(paths) <= MAX_TASKS:
        raise ConfigError(f"{folder}: has {len(paths)} NAME.toml tasks. Give it 1 to {MAX_TASKS}.")
    for path in paths:
        if not (NAME.fullmatch(path.stem) and path.is_file()):
            raise ConfigError(f"{path}: a task is a plain file, and {NAME_ADVICE} Rename it.")
    names = [path.stem for path in paths]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise ConfigError(f"No task matches {pattern[:200]!r}. {nearest(pattern, names)}")
    chosen = (p for p in paths if any(fnmatchcase(p.stem, each) for each in patterns or ("*",)))
    tasks = {path.stem: _read(path, Task) for path in chosen}
    return TaskSet(manifest.name, manifest.version, folder.resolve(), tasks)


def _read(path: Path, schema: type[T]) -> T:
    """Unlike in settings, `${NAME}` is plain text here."""
    source = Source.read(path)
    try:
        return checked(source.table, schema)
    except BadSetting as error:
        raise Sources([source], {}).error(error.key, error.problem) from None


def _check_path(path: str) -> None:
    parts = path.split("/")
    if {"", ".", ".."} & set(parts) or "\0" in path or len(path.encode()) > 200:
        advice = 'Write it like "src/a.py", in at most 200 bytes'
        raise ValueError(f"{path[:80]!r} is no path inside the task's folder. {advice}")
