"""Install and remove packages.

Each install gets a new folder, and counts from the moment that its manifest names that folder. A
folder that no manifest names is deleted, so a failure, a refusal and a crash all leave nothing.
"""

import asyncio
import fcntl
import os
import re
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from crabllm import ConfigError
from crabllm.config.checking import nearest
from crabllm.config.source import Source
from crabtalk.config.atomic import replace_file
from crabtalk.config.home import Home
from crabtalk.config.packages import (
    FOLDER,
    Package,
    PackageManifest,
    checkout_of,
    manifest_paths,
    read_manifest,
)
from crabtalk.hub import HubContext, HubError
from crabtalk.hub.catalog import check_name, manifest_of
from crabtalk.hub.git import Git, is_local
from crabtalk.hub.plan import Plan, make_plan
from crabtalk.hub.setup import run_prompt, run_steps
from crabtalk.services import control
from crabtalk.services.service import Service, ServiceError


@dataclass(frozen=True)
class InstallRequest:
    """Which package to install, from where, and whether its set-up is sandboxed."""

    package: str
    branch: str = ""
    """Of the hub."""
    path: str = ""
    """A folder to use in place of the hub."""
    sandboxed: bool = True


@dataclass(frozen=True)
class PreparedInstall:
    """A package that has been fetched. Nothing of it has run or is in force yet."""

    context: HubContext
    install_request: InstallRequest
    plan: Plan
    folder: Path
    manifest_text: str

    async def install(self) -> None:
        context = self.context
        plan = self.plan
        source = self.plan.package.checkout
        if plan.steps:
            await run_steps(context, plan.steps, self.folder, self.install_request.sandboxed)
        if source and (source.is_symlink() or not source.is_dir()):
            raise HubError("The package's set-up removed its own source.")
        document = tomlkit.parse(self.manifest_text)
        document["package"].update(commit=plan.commit, folder=self.folder.name)
        path = _manifest_path(context.home, self.install_request.package)
        earlier = path.read_bytes() if path.exists() else None
        legacy = _legacy(context.home, path)
        replace_file(path, tomlkit.dumps(document).encode())
        try:
            if plan.prompt:
                await run_prompt(context, plan.prompt, source, self.install_request.sandboxed)
        except BaseException:
            if earlier is None:
                path.unlink()
            else:
                replace_file(path, earlier)
            raise
        _prune(context.home, legacy)


def is_installed(home: Home, package: str) -> bool:
    check_name(package)
    return _manifest_path(home, package).exists()


@asynccontextmanager
async def prepared(
    context: HubContext, install_request: InstallRequest
) -> AsyncIterator[PreparedInstall]:
    """Raises `HubError`, `ConfigError` for a wrong manifest, and `OSError`."""
    check_name(install_request.package)
    with _packages_lock(context.home):
        try:
            source = await manifest_of(
                context, install_request.package, install_request.branch, install_request.path
            )
            manifest, warnings = read_manifest(source)
            for warning in warnings:
                context.report("warning", warning)
            name = f"{install_request.package.replace('/', '.')}.{os.urandom(4).hex()}"
            folder = context.home.checkouts / name
            folder.mkdir(parents=True)
            commit = await _fetch(context, install_request, manifest, folder / "source")
            package = Package(
                install_request.package, manifest, folder / "source" if commit else None
            )
            plan = await asyncio.to_thread(
                make_plan, context, package, commit, install_request.sandboxed
            )
            yield PreparedInstall(context, install_request, plan, folder, source.text)
        finally:
            await asyncio.shield(asyncio.to_thread(_delete_unused_folders, context))


def remove(context: HubContext, package: str) -> None:
    home = context.home
    if not is_installed(home, package):
        names = [f"{path.parent.name}/{path.stem}" for path in manifest_paths(home)]
        hint = nearest(package, names) if names else "No package is."
        raise HubError(f"{package} is not installed. {hint}", 2)
    with _packages_lock(home):
        path = _manifest_path(home, package)
        legacy = _legacy(home, path)
        path.unlink()
        for name, server in context.config.mcps.items():
            if server.package and server.package.id == package:
                for folder in (home.mcp, home.mcp_tokens):
                    (folder / f"{name}.json").unlink(missing_ok=True)
        _prune(home, legacy)
        _delete_unused_folders(context)


async def _fetch(
    context: HubContext, install_request: InstallRequest, manifest: PackageManifest, source: Path
) -> str:
    """Returns the commit, or nothing if the package has no source."""
    about = manifest.package
    if not about.repository:
        return ""
    if about.commit and not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", about.commit):
        raise HubError("The manifest's `commit` must be a whole commit hash.", 2)
    local = bool(install_request.path) or is_local(context.config.file.hub.url)
    git = Git(source, context.environ, local)
    try:
        commit = await git.check_out(about.repository, about.commit or about.branch)
    except HubError as error:
        problem = f"{about.repository} cannot be fetched; {error}"
        # For such a package, the repository is often just the home page of its server.
        uses_source = (
            manifest.agents or manifest.commands or about.setup.script or about.setup.prompt
        )
        had_it = any(p.checkout for p in context.config.packages if p.id == install_request.package)
        if uses_source or about.commit or had_it or not manifest.mcps:
            raise HubError(problem, error.exit_code) from None
        context.report("warning", f"{problem} Only its MCP servers are installed.")
        _delete(source)
        return ""
    await asyncio.to_thread(_delete, source / ".git")
    return commit


@contextmanager
def _packages_lock(home: Home) -> Iterator[None]:
    home.create()
    with (home.run / "packages.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HubError("Another package is being pulled or removed. Let it finish.") from None
        yield


def _manifest_path(home: Home, package: str) -> Path:
    return home.packages / f"{package}.toml"


def _legacy(home: Home, manifest: Path) -> Path | None:
    """The checkout of a package that the original CrabTalk installed."""
    with suppress(ConfigError):
        about = read_manifest(Source.read(manifest))[0].package
        return None if about.folder else checkout_of(home, about.repository)
    return None


def _prune(home: Home, legacy: Path | None) -> None:
    if legacy and all(_legacy(home, other) != legacy for other in manifest_paths(home)):
        _delete(legacy)


def _delete_unused_folders(context: HubContext) -> None:
    home = context.home
    # As text, so that a manifest with a slip in it keeps its folder.
    named = b"".join(path.read_bytes().replace(b"\0", b"") for path in manifest_paths(home))
    for folder in list(home.checkouts.glob("*")):
        if FOLDER.fullmatch(folder.name) and folder.name[-9:].encode() not in named:
            _stop_services(context, folder)
            _delete(folder)
    for scope in home.packages.glob("*"):
        with suppress(OSError):
            scope.rmdir()


def _stop_services(context: HubContext, folder: Path) -> None:
    for path in list(context.home.services.glob("*.json")):
        with suppress(ServiceError):
            service = Service(context.home, path.stem)
            record = service.record()
            if record and Path(record.command[0]).is_relative_to(folder):
                control.stop(service)
                context.report("warning", f"Stopped the service {service.name}, which ran from it.")


def _delete(folder: Path) -> None:
    # Some tools leave folders that cannot be written.
    for parent, below, _ in os.walk(folder):
        for path in (Path(parent, name) for name in below):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
