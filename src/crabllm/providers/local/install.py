"""Install `llama-server` into the home folder, from conda-forge or the official release."""

import os
import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from crabllm.programs import find_program
from crabllm.providers.local.download import (
    FetchError,
    ProgressCallback,
    RemoteFile,
    download,
    fetch_json,
    locked,
    require_disk_space,
    run_checked,
    size_text,
)
from crabllm.providers.local.llama import HOW_TO_INSTALL, PROGRAM, installed_at, remember

# Pinned, and not only for stable options: the "latest" release holds no programs.
RELEASE = "b9222"
PLATFORMS = {
    ("Linux", "x86_64"): "ubuntu-x64",
    ("Linux", "aarch64"): "ubuntu-arm64",
    ("Darwin", "arm64"): "macos-arm64",
    ("Darwin", "x86_64"): "macos-x64",
}
CONDA_TOOLS = ("micromamba", "mamba", "conda")
CONDA_BYTES = 1_000_000_000


class Asset(Struct):
    """One file of a GitHub release."""

    name: str
    size: int
    browser_download_url: str
    digest: str | None = None


class Release(Struct):
    """A GitHub release."""

    assets: list[Asset]


@dataclass(frozen=True)
class Install:
    """A planned install of llama.cpp, which can be shown to a person before it runs."""

    home: Path
    conda: str | None
    """The conda tool to try first."""

    @classmethod
    def plan(cls, home: Path) -> "Install":
        # A conda set up by `conda init` is a shell function, and only its variable shows it.
        names = (*CONDA_TOOLS, os.environ.get("MAMBA_EXE"), os.environ.get("CONDA_EXE"))
        return cls(home, next(filter(None, (find_program(name) for name in names if name)), None))

    def __str__(self) -> str:
        if self.conda:
            return f"llama.cpp from conda-forge (up to {size_text(CONDA_BYTES)} on disk)"
        return "llama.cpp from its GitHub release (under 100 MB)"

    async def run(self, report: ProgressCallback) -> None:
        """Safe to cancel, and to run in several processes at once."""
        link = installed_at(self.home)
        failures = []
        sources = [self._from_conda, self._from_release] if self.conda else [self._from_release]
        for source in sources:
            try:
                async with locked(link.parent, report):
                    if not link.exists():
                        program = await source(link.parent, report)
                        await run_checked((program, "--version"), f"{PROGRAM} does not run here")
                        remember(self.home, program.relative_to(link.parent))
                return
            except (FetchError, OSError) as error:
                failures.append(f"{str(error).rstrip('.')}.")
        raise FetchError(f"Cannot install llama.cpp. {' '.join(failures)} {HOW_TO_INSTALL}.")

    async def _from_conda(self, folder: Path, report: ProgressCallback) -> Path:
        prefix = folder / "conda"
        shutil.rmtree(prefix, ignore_errors=True)
        require_disk_space(folder, CONDA_BYTES)
        report("Installing llama.cpp from conda-forge", 0, None)
        # The CUDA builds are several gigabytes. On macOS the plain one uses the GPU.
        package = "llama.cpp=*=cpu*" if sys.platform == "linux" else "llama.cpp"
        options = ("--yes", "--quiet", "--override-channels", "--channel", "conda-forge")
        command = (str(self.conda), "create", *options, "--prefix", prefix, package)
        try:
            await run_checked(command, f"{Path(command[0]).name} failed")
        except BaseException:
            shutil.rmtree(prefix, ignore_errors=True)
            raise
        return prefix / "bin" / PROGRAM

    async def _from_release(self, folder: Path, report: ProgressCallback) -> Path:
        remote = await _release_archive()
        require_disk_space(folder, remote.size * 5)
        archive = await download(
            remote, folder, lambda done: report("Downloading llama.cpp", done, remote.size)
        )
        unpacked = folder / RELEASE
        shutil.rmtree(unpacked, ignore_errors=True)
        unpacked.mkdir()
        await run_checked(("tar", "-xzf", archive, "-C", unpacked), f"Cannot unpack {remote.name}")
        archive.unlink()
        for program in unpacked.rglob(PROGRAM):
            return program
        raise FetchError(f"{remote.name} holds no {PROGRAM}.")


async def _release_archive() -> RemoteFile:
    system = (platform.system(), platform.machine())
    name = f"llama-{RELEASE}-bin-{PLATFORMS.get(system)}.tar.gz"
    if system in PLATFORMS:
        api = (os.environ.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/")
        release = await fetch_json(
            f"{api}/repos/ggml-org/llama.cpp/releases/tags/{RELEASE}", Release
        )
        for asset in release.assets:
            if asset.name == name and asset.digest:
                digest = asset.digest.removeprefix("sha256:")
                return RemoteFile(asset.browser_download_url, name, asset.size, digest)
    raise FetchError(f"Its release has no build with a checksum for {' on '.join(system)}.")
