"""Installed packages: `packages/SCOPE/NAME.toml`, and the checkout that each one names."""

import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct, field, inspect

from crabllm import ConfigError
from crabllm.config.checking import problems
from crabllm.config.source import Source, Sources
from crabtalk.config.home import Home
from crabtalk.config.names import DEFAULT_AGENT, NAME, NAME_ADVICE
from crabtalk.config.schema import AgentSettings, McpSettings, Settings

FOLDER = re.compile(r"\w[\w.-]*\.[0-9a-f]{8}")


class PackageSetup(Settings, frozen=True, kw_only=True):
    """The `[package.setup]` table: what runs once, when the package is installed."""

    script: str = ""
    """A file in the repository, or bash."""
    prompt: str = ""
    """Text for the agent, or a path in the repository that ends in `.md`."""


class PackageMetadata(Settings, frozen=True, kw_only=True):
    """The `[package]` table."""

    name: str
    description: str = ""
    logo: str = ""
    repository: str = ""
    branch: str = ""
    commit: str = ""
    keywords: tuple[str, ...] = ()
    setup: PackageSetup = PackageSetup()
    folder: str = ""
    """Its own, under `.cache/repos`. `pull` writes this; the original CrabTalk does not."""

    def __post_init__(self) -> None:
        if self.folder and not FOLDER.fullmatch(self.folder):
            raise ValueError("`folder` is written by `crabtalk pull`. Leave it out")


class PackageAgent(AgentSettings, frozen=True, kw_only=True):
    """An `[agents.NAME]` table in a package's manifest."""

    prompt: str = ""
    """A path in the repository, in place of `agents/NAME.md`."""


class PackageCommand(Settings, frozen=True, kw_only=True):
    """A `[commands.NAME]` table: a program to install as `crabtalk-NAME`."""

    description: str = ""
    crate: str = ""
    package: str = ""


class PackageManifest(Settings, frozen=True, kw_only=True):
    """The whole of a package's manifest."""

    package: PackageMetadata
    mcps: dict[str, McpSettings] = field(default_factory=dict)
    agents: dict[str, PackageAgent] = field(default_factory=dict)
    commands: dict[str, PackageCommand] = field(default_factory=dict)


class Package(Struct, frozen=True):
    """An installed package."""

    id: str
    """`SCOPE/NAME`."""
    manifest: PackageManifest
    checkout: Path | None
    """None if it has no source on this machine."""

    @property
    def prompts(self) -> dict[str, Path]:
        """Each agent's prompt file. A path or link that leaves the checkout is not followed."""
        root = self.checkout
        if not root:
            return {}
        paths = {path.stem: path for path in sorted(root.glob("agents/*.md"))}
        paths |= {name: root / a.prompt for name, a in self.manifest.agents.items() if a.prompt}
        return {
            name: path
            for name, path in paths.items()
            if _may_name_an_agent(name)
            and path.is_file()
            and path.resolve().is_relative_to(root.resolve())
        }

    @property
    def agents(self) -> dict[str, AgentSettings]:
        return dict.fromkeys(self.prompts, AgentSettings()) | {
            name: msgspec.convert(agent, AgentSettings, from_attributes=True)
            for name, agent in self.manifest.agents.items()
        }


def checkout_of(home: Home, repository: str) -> Path | None:
    slug = re.sub(r"[^\w-]|_", "-", repository).strip("-")
    return home.checkouts / slug if slug else None


def manifest_paths(home: Home) -> list[Path]:
    return sorted(home.packages.glob("*/*.toml"))


def read_manifest(
    source: Source, environ: Mapping[str, str] | None = None
) -> tuple[PackageManifest, list[str]]:
    """With its warnings. Raises `ConfigError`. Without `environ`, references stay as written."""
    sources = Sources([source], environ or {})
    warnings = []
    table = dict(source.table)
    if environ is not None and "mcps" in table:
        table["mcps"] = sources.resolve(table["mcps"], ("mcps",))
    # Manifests are written for other versions too, so an unknown key is no reason to refuse one.
    for key, problem in problems(table, inspect.type_info(PackageManifest), ()):
        if not problem.startswith("unknown key"):
            raise sources.error(key, problem)
        warnings.append(f"{sources.place(key)}: {problem} It is ignored.")
    try:
        manifest = msgspec.convert(table, PackageManifest)
    except msgspec.ValidationError as error:
        raise sources.error((), str(error)) from None
    for name in manifest.agents:
        if not _may_name_an_agent(name):
            raise sources.error(("agents", name), f"{NAME_ADVICE} `{DEFAULT_AGENT}` is taken.")
    check_server_names(manifest.mcps, sources)
    return manifest, [*warnings, *sources.unset]


def check_server_names(servers: Mapping[str, McpSettings], sources: Sources) -> None:
    for key, server in servers.items():
        if not NAME.fullmatch(server.name or key):
            raise sources.error(("mcps", key), NAME_ADVICE)


def installed(home: Home, environ: Mapping[str, str]) -> tuple[list[Package], list[str]]:
    """In order of precedence, with warnings. A broken package is left out."""
    packages = []
    warnings = []
    for path in manifest_paths(home):
        name = f"{path.parent.name}/{path.stem}"
        try:
            manifest, manifest_warnings = read_manifest(Source.read(path), environ)
            package = Package(name, manifest, _source_of(home, manifest.package))
            prompts = package.prompts
        except (ConfigError, OSError, ValueError) as error:
            warnings.append(f"{error} The package is left out; `crabtalk rm {name}` removes it.")
            continue
        packages.append(package)
        warnings += manifest_warnings
        warnings += [
            f"{path}: agents.{agent}.prompt: names no file inside the package."
            for agent, settings in manifest.agents.items()
            if settings.prompt and agent not in prompts
        ]
    return packages, warnings


def _source_of(home: Home, about: PackageMetadata) -> Path | None:
    own = home.checkouts / about.folder / "source"
    source = own if about.folder else checkout_of(home, about.repository)
    return source if source and source.is_dir() else None


def _may_name_an_agent(name: str) -> bool:
    return name != DEFAULT_AGENT and bool(NAME.fullmatch(name))
