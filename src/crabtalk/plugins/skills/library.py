"""Where skills are found. The folders are looked at whenever one is needed, and never watched."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal

from msgspec import Struct

from crabtalk.config.load import Config
from crabtalk.config.slash import command_for
from crabtalk.config.text import Unreadable
from crabtalk.index.words import terms
from crabtalk.plugins.skills.file import SkillFile, read_skill, stem
from crabtalk.sdk import Audience, Host

IN_A_PROJECT = (".crabtalk", ".agents", ".claude")
OTHER_AGENTS = (".claude", ".codex", ".openclaw", ".agents")
SKIPPED = (".git", "node_modules", "__pycache__", ".venv")
DEEPEST, MAX_FOLDERS = 6, 10_000
K1, B = 1.2, 0.75


class Place(Struct, frozen=True):
    kind: Literal["local", "project", "package", "external"]
    source: str
    root: Path
    confine: Path | None = None
    """What links must stay inside, where it is not the user who made them."""


class Skill(Struct, frozen=True):
    file: SkillFile
    path: Path
    place: Place


class Shelf(Struct, frozen=True):
    skills: dict[str, Skill]
    """By command, in order of precedence."""
    problems: list[tuple[Path, Place, str]]
    """The files that are not loaded, and why."""


class Library:
    """Finds the skills that an audience may use."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._in_packages: tuple[Config, dict[Place, list[Path]]] | None = None

    def shelf(self, cwd: Path | None) -> Shelf:
        """Disabled skills too."""
        shelf, seen = Shelf({}, []), set()
        for place in self._places(cwd):
            for path in self._paths(place):
                if (real := Path(os.path.realpath(path))) in seen:
                    continue
                file = _load(path, real, place)
                if isinstance(file, str):
                    shelf.problems.append((path, place, f"Not loaded: {file}"))
                elif first := shelf.skills.get(file.command):
                    shelf.problems.append((path, place, f"Not used: {first.path} has its name."))
                else:
                    shelf.skills[file.command] = Skill(file, path, place)
                    seen.add(real)
            if place.kind == "local":
                shelf.problems.extend(_strays(place))
        return shelf

    def is_enabled(self, skill: Skill) -> bool:
        return not _named(skill, self._host.config.disabled.skills)

    def usable(self, audience: Audience) -> dict[str, Skill]:
        """The skills that a turn may load. A guest has only those that the owner shares."""
        agents = self._host.config.agents
        scopes = [agents[a].skills for a in (*audience.lineage, audience.agent) if a in agents]
        skills = {
            command: skill
            for command, skill in self.shelf(audience.cwd).skills.items()
            if self.is_enabled(skill) and all(_named(skill, scope) for scope in scopes if scope)
        }
        return skills if audience.principal.owner else listed(skills, audience)

    def folders(self, audience: Audience) -> set[Path]:
        """What the sandbox must show, for the skills' scripts and references to work."""
        is_owner = audience.principal.owner
        shown = {self._host.home.skills} if is_owner else set()
        for skill in self.usable(audience).values():
            root, folder = skill.place.root, skill.path.parent.resolve()
            if skill.place.kind != "project":
                # `root` is not resolved: if it is a link, only the skills behind it are shown.
                shown.add(root if is_owner and folder.is_relative_to(root) else folder)
        return shown

    def _places(self, cwd: Path | None) -> Iterator[Place]:
        user = Path.home().resolve()
        yield Place("local", "local", self._host.home.skills)
        if cwd:
            top = next((f for f in (cwd, *cwd.parents) if os.path.lexists(f / ".git")), cwd)
            for folder in (cwd, *cwd.parents):
                if folder.is_relative_to(top) and folder != user:
                    for name in IN_A_PROJECT:
                        yield Place("project", "project", folder / name / "skills", top)
        for package in self._host.config.packages:
            if package.checkout:
                yield Place("package", package.id, package.checkout, package.checkout.resolve())
        for name in OTHER_AGENTS:
            yield Place("external", name[1:], user / name / "skills")

    def _paths(self, place: Place) -> list[Path]:
        if place.kind != "package":
            return list(_walk(place))
        # A checkout may be large, and changes only with its manifest, which makes a new config.
        if not self._in_packages or self._in_packages[0] is not self._host.config:
            self._in_packages = (self._host.config, {})
        known = self._in_packages[1]
        if place not in known:
            known[place] = list(_walk(place))
        return known[place]


def listed(skills: dict[str, Skill], audience: Audience) -> dict[str, Skill]:
    """Those that the prompt may name. In a group, guests see what the owner's turn was told."""
    if audience.is_private:
        return skills
    return {name: skill for name, skill in skills.items() if audience.is_shared("skill", name)}


def search(skills: Sequence[Skill], query: str, most: int) -> list[Skill]:
    """By BM25 over names and descriptions, the best first."""
    documents = [skill.file.stems for skill in skills]
    lengths = [document.total() for document in documents]
    scores = [0.0] * len(skills)
    for term in set(map(stem, terms(query))):
        having = [index for index, document in enumerate(documents) if term in document]
        rarity = math.log(1 + (len(skills) - len(having) + 0.5) / (len(having) + 0.5))
        average = sum(lengths) / len(lengths) if having else 1
        for index in having:
            count, length = documents[index][term], lengths[index] / average
            scores[index] += rarity * count * (K1 + 1) / (count + K1 * (1 - B + B * length))
    best = sorted(range(len(skills)), key=lambda index: -scores[index])[:most]
    return [skills[index] for index in best if scores[index]]


def _named(skill: Skill, names: Sequence[str]) -> bool:
    return skill.file.command in map(command_for, names)


def _walk(place: Place) -> Iterator[Path]:
    visited: set[str] = set()
    for folder, below, files in os.walk(place.root, followlinks=True):
        here, real = Path(folder), os.path.realpath(folder)
        if real in visited or len(visited) >= MAX_FOLDERS:
            below.clear()
            continue
        visited.add(real)
        found = sorted(name for name in files if name.lower() == "skill.md")
        # Below a skill lie its own files, but a package may have skills inside skills.
        ends = bool(found) and here != place.root and place.kind != "package"
        ends = ends or bool(place.confine and not Path(real).is_relative_to(place.confine))
        deep = len(here.parts) - len(place.root.parts) >= DEEPEST
        below[:] = [] if ends or deep else sorted(set(below).difference(SKIPPED))
        yield from (here / name for name in found[:1])


def _strays(place: Place) -> Iterator[tuple[Path, Place, str]]:
    for path in sorted(place.root.glob("*.md")):
        if path.stem.lower() not in ("skill", "readme"):
            yield path, place, f"Not loaded: a skill is a folder. Move it to {path.stem}/SKILL.md."


def _load(path: Path, real: Path, place: Place) -> SkillFile | str:
    if place.confine and not real.is_relative_to(place.confine):
        return f"a link leads out of the {place.kind}. Copy the skill in."
    if real.suffix.lower() != ".md":
        return "it is a link to something other than a Markdown file."
    if not str(path).isprintable():
        return "its path has characters that cannot be shown. Rename the folder."
    try:
        status = real.stat()
    except OSError as error:
        return f"it cannot be read ({error.strerror})."
    return _read(path, (status.st_ino, status.st_ctime_ns, status.st_size))


@lru_cache(maxsize=4096)
def _read(path: Path, version: object) -> SkillFile | str:
    try:
        return read_skill(path)
    except Unreadable as error:
        return str(error)
