"""The hub: a git repository with a manifest at each `SCOPE/NAME.toml`."""

import asyncio
import fcntl
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from crabllm import ConfigError
from crabllm.config.checking import nearest
from crabllm.config.source import Source
from crabtalk.config.names import NAME
from crabtalk.config.packages import read_manifest
from crabtalk.hub import HubContext, HubError
from crabtalk.hub.git import Git, is_local
from crabtalk.hub.plan import skill_files

MAX_QUERY_CHARACTERS = 500


@dataclass(frozen=True)
class Listing:
    """One package in the results of a search."""

    name: str
    description: str
    repository: str
    mcp_count: int
    skill_count: int
    """Known only once it is installed."""
    installed: bool


def check_name(package: str) -> None:
    parts = package.split("/")
    if len(parts) != 2 or not all(map(NAME.fullmatch, parts)):
        advice = "`crabtalk hub search` lists them."
        raise HubError(f"A package is named SCOPE/NAME, and {package[:100]!r} is not. {advice}", 2)


async def search(context: HubContext, query: str) -> list[Listing]:
    """Packages that have every word, with those that have them in their name first."""
    if len(query) > MAX_QUERY_CHARACTERS:
        raise HubError(f"A query has at most {MAX_QUERY_CHARACTERS} characters.", 2)
    async with _opened(context) as folder:
        return await asyncio.to_thread(_matching, context, folder, query.casefold().split())


async def manifest_of(context: HubContext, package: str, branch: str, path: str) -> Source:
    async with _opened(context, branch, path) as folder:
        manifests = _manifests(folder)
        if package not in manifests:
            hint = nearest(package, list(manifests)) if manifests else "It is empty."
            raise HubError(f"The hub has no package {package}. {hint}", 2)
        return Source.read(manifests[package])


def _matching(context: HubContext, folder: Path, words: list[str]) -> list[Listing]:
    found = []
    have = {package.id: package for package in context.config.packages}
    for name, path in _manifests(folder).items():
        try:
            manifest, _ = read_manifest(Source.read(path))
        except ConfigError as error:
            if all(word in name.casefold() for word in words):
                context.report("warning", str(error))
            continue
        about = manifest.package
        text = " ".join([name, about.description, *about.keywords, *manifest.commands]).casefold()
        if all(word in text for word in words):
            skills = len(skill_files(have[name])) if name in have else 0
            counts = len(manifest.mcps), skills
            found.append(Listing(name, about.description, about.repository, *counts, name in have))
    return sorted(found, key=lambda each: -sum(word in each.name.casefold() for word in words))


def _manifests(folder: Path) -> dict[str, Path]:
    return {
        f"{path.parent.name}/{path.stem}": path
        for path in sorted(folder.glob("*/*.toml"))
        if NAME.fullmatch(path.parent.name)
        and NAME.fullmatch(path.stem)
        and path.is_file()
        and path.resolve().is_relative_to(folder.resolve())
    }


@asynccontextmanager
async def _opened(context: HubContext, branch: str = "", path: str = "") -> AsyncIterator[Path]:
    """`path` is a folder of manifests to use in place of the hub."""
    if path:
        if not Path(path).is_dir():
            raise HubError(f"{path} is not a folder.", 2)
        yield Path(path)
        return
    context.home.create()
    with (context.home.run / "hub.lock").open("w") as lock:
        await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
        await _sync(context, branch or context.config.file.hub.branch)
        yield context.home.hub


async def _sync(context: HubContext, branch: str) -> None:
    url = context.config.file.hub.url
    folder = context.home.hub
    git = Git(folder, context.environ, is_local(url))
    origin = folder / ".git" / "crabtalk-origin"
    wanted = f"{url} {branch}"
    # Nobody else is in here, so a lock of git's is left over from a run that was killed.
    for stale in folder.glob(".git/*.lock"):
        stale.unlink()
    is_new = not folder.exists()
    try:
        await git.check_out(url, branch)
        origin.write_text(wanted)
    except HubError as error:
        problem = f"The hub cannot be fetched; {error}"
        with suppress(OSError):
            if origin.read_text() == wanted:
                return context.report("warning", f"{problem} Using the copy from last time.")
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
        raise HubError(f"{problem} Its address is `url` in [hub] of config.toml.") from None
    return None
