"""What this machine gives: a sandbox, room on disk, and the extras."""

import os
import shutil
from pathlib import Path

from crabllm import extras
from crabllm.providers.local.download import size_text
from crabllm.sqlite import NEARLY_FULL_BYTES
from crabtalk.cli.doctor.finding import Findings, Status
from crabtalk.config.home import Home
from crabtalk.config.load import Config
from crabtalk.config.schema import SandboxSettings
from crabtalk.guard.boundary import Level, draw
from crabtalk.guard.sandbox.backends import SIGNALLERS, choose

LOW_BYTES, FULL_BYTES = 10**9, 5 * 10**7
CAVEATS = {
    "landlock": "Landlock cannot lock part of a writable folder, so changes to git's config and "
    "hooks are undone a moment later, not prevented. bubblewrap prevents them.",
    "seatbelt": "Under Seatbelt a command cannot connect to a server that another one started.",
}


async def sandbox(home: Home, settings: SandboxSettings) -> Findings:
    backend = await choose(settings.backend)
    for name, reason in backend.passed_over.items():
        yield "sandbox", "warning", f"{name} cannot be used: {reason}."
    if backend.name == "none":
        status: Status = "warning" if settings.backend == "none" else "broken"
        yield "sandbox", status, "there is none, so every shell command asks first."
        return
    yield "sandbox", "ok", f"{backend.name} passed its self-test."
    if backend.name in CAVEATS:
        yield "sandbox", "warning", CAVEATS[backend.name]
    boundary = draw(home, 0, Path.cwd(), settings.writable, os.environ)
    if gap := backend.gap(set(SIGNALLERS), boundary):
        yield "sandbox", "warning", f"{gap}, so the commands that this affects ask first."
    if boundary.level(boundary.cwd) is not Level.WRITE:
        yield "sandbox", "warning", "this folder is not writable as a whole. Work in one below it."


async def disk(home: Home) -> Findings:
    folder = next(path for path in (home.root, *home.root.parents) if path.exists())
    free = shutil.disk_usage(folder).free
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        yield "disk", "broken", f"{folder} cannot be written to. Mend that, or set CRABTALK_HOME."
    elif free < LOW_BYTES:
        room = "the disk is full" if free < NEARLY_FULL_BYTES else f"{size_text(free)} free"
        mend = f"Make room for {home.root}; `crabllm models list` shows what models take."
        yield "disk", "broken" if free < FULL_BYTES else "warning", f"{room}. {mend}"
    else:
        yield "disk", "ok", f"{size_text(free)} free for {home.root}."
    for path, private in ((home.root, "700"), (home.keys, "600")):
        if path.exists() and path.stat().st_mode & 0o077:
            yield "disk", "warning", f"others can read {path}. Run: chmod {private} {path}"


async def optional_parts(config: Config) -> Findings:
    installed = [extra for extra in extras.MODULES if extras.is_installed(extra)]
    yield "extras", "ok", f"installed: {', '.join(installed) or 'none'}."
    if config.file.system.memory.embedding == "local" and "embeddings" not in installed:
        yield "extras", "warning", f"searching memory by meaning {extras.advice('embeddings')}"
