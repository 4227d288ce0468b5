"""What installing a package would add and run, for the user to read first."""

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from crabllm.programs import find_program
from crabllm.text import decode
from crabtalk.config.names import COMMAND, COMMAND_ADVICE, SERVICES
from crabtalk.config.packages import Package, PackageCommand
from crabtalk.config.schema import McpSettings
from crabtalk.hub import HubContext, HubError

MAX_SETUP_BYTES = 64 << 10
CRATE = re.compile(r"\w[\w-]{0,63}(@[\w.+-]{1,64})?", re.ASCII)


@dataclass(frozen=True)
class Step:
    """One command that an installation runs."""

    title: str
    shown: str
    command: str
    """Bash, with the package's folder in `$CRABTALK_PACKAGE`."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that an installation would do. `text` is what the user approves."""

    package: Package
    commit: str
    steps: tuple[Step, ...]
    prompt: str
    text: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode(errors="replace")).hexdigest()


def make_plan(context: HubContext, package: Package, commit: str, sandboxed: bool) -> Plan:
    setup = package.manifest.package.setup
    commands = package.manifest.commands
    for name, agent in package.manifest.agents.items():
        if agent.prompt and name not in package.prompts:
            raise HubError(f"The prompt of the agent {name} is no file inside the package.", 2)
    steps = [_script(package, setup.script)] if setup.script else []
    steps += filter(None, (_command(context, *item) for item in commands.items()))
    prompt = setup.prompt
    if re.fullmatch(r"\S+\.md", prompt):
        file = _file_in(package, prompt)
        if not file:
            raise HubError(f"The setup prompt {prompt} is no file inside the package.", 2)
        prompt = decode(_content_of(file))
    lines = [" ".join(line.split()) for line in _contents(context, package, commit)]
    where = "with the network, writing only in its own folder" if sandboxed else "WITH NO SANDBOX"
    for step in steps:
        lines += [f"{step.title} (runs now, {where}):", *_quoted(step.shown)]
    if prompt:
        lines += ["Setup prompt (your agent is given it now):", *_quoted(prompt)]
    text = "\n".join(lines)
    return Plan(package=package, commit=commit, steps=tuple(steps), prompt=prompt, text=text)


def skill_files(package: Package) -> list[Path]:
    files = package.checkout.rglob("*.[mM][dD]") if package.checkout else ()
    return sorted(file for file in files if file.name.lower() == "skill.md")


def _contents(context: HubContext, package: Package, commit: str) -> Iterator[str]:
    about = package.manifest.package
    config = context.config
    others = [other for other in config.packages if other.id != package.id]
    yield f"{package.id}: {about.description}" if about.description else package.id
    if package.checkout:
        yield f"Source: {about.repository} at {commit}"
        for file in skill_files(package):
            yield f"Skill: {file.relative_to(package.checkout)}"
    for name, agent in package.agents.items():
        model = f" on {agent.model}" if agent.model else ""
        yield f"Agent: {name}{model}. {agent.description}"
        yield from _clashes(name, [p.id for p in others if name in p.agents], package.id)
    for key, server in package.manifest.mcps.items():
        name = server.name or key
        yield f"MCP server: {name}, which {_describe_server(server)}"
        theirs = config.mcps.get(name)
        if theirs and not theirs.package:
            yield f"Your own {name} comes first, so this one is not used."
        elif theirs and theirs.package and theirs.package.id != package.id:
            yield from _clashes(name, [theirs.package.id], package.id)
    for name, command in package.manifest.commands.items():
        yield f"Command: crabtalk {name}, which runs with your rights. {command.description}"


def _clashes(name: str, rivals: list[str], ours: str) -> Iterator[str]:
    if rivals:
        yield f"{rivals[0]} has a {name} too. That of {min(*rivals, ours)} is used."


def _describe_server(server: McpSettings) -> str:
    given = [f"{key}={value!r}" for key, value in (server.env | server.headers).items()]
    ways = [f"is reached at {server.url}"] if server.url else []
    if server.command:
        # Line breaks in an argument stay visible.
        words = shlex.join([server.command, *server.args]).replace("\n", "\\n")
        ways.append(f"runs with your rights when it is used: {words}")
    return ", or ".join(ways) + (f" (given {', '.join(given)})" if given else "")


def _script(package: Package, script: str) -> Step:
    file = _file_in(package, script)
    if not file:
        return Step("Setup script", script, script)
    text = _content_of(file).decode(errors="replace")  # The owner must see what the shell will.
    path = shlex.quote(str(file))
    runs_itself = text.startswith("#!") and os.access(file, os.X_OK)
    return Step(f"Setup script {script!r}", text, path if runs_itself else f"bash {path}")


def _command(context: HubContext, name: str, command: PackageCommand) -> Step | None:
    if not COMMAND.fullmatch(name):
        raise HubError(f"commands.{name}: {COMMAND_ADVICE}", 2)
    if name in SERVICES:
        context.report("warning", f"`crabtalk {name}` is built in, so this one is left out.")
        return None
    if command.package:
        shown = f"pip install -- {shlex.quote(command.package)}"
        venv = f"venv-{name}"
        work = (
            f'{shlex.quote(sys.executable)} -m venv "$CRABTALK_PACKAGE/{venv}"\n'
            f'PIP_DISABLE_PIP_VERSION_CHECK=1 "$CRABTALK_PACKAGE/{venv}/bin/python" -I -m {shown}\n'
            f'ln -s ../{venv}/bin/crabtalk-{name} "$CRABTALK_PACKAGE/bin/"'
        )
    elif not CRATE.fullmatch(command.crate):
        raise HubError(f"commands.{name} needs a `package`, or the name of a `crate`.", 2)
    elif not find_program("cargo", context.environ):
        context.report("warning", f"There is no cargo on PATH, so `crabtalk {name}` is left out.")
        return None
    else:
        shown = f"cargo install {command.crate}"
        work = f'CARGO_HOME="$TMPDIR/cargo" {shown} --root "$CRABTALK_PACKAGE"'
    check = (
        f'test -x "$CRABTALK_PACKAGE/bin/crabtalk-{name}" '
        f"|| {{ echo 'It has no program named crabtalk-{name}.'; exit 1; }}"
    )
    script = f'set -e\nmkdir -p "$CRABTALK_PACKAGE/bin"\n{work}\n{check}'
    return Step(f"Installing crabtalk-{name}", shown, script)


def _file_in(package: Package, written: str) -> Path | None:
    root = package.checkout
    if not root:
        return None
    path = root / written
    inside = os.path.isfile(path) and path.resolve().is_relative_to(root.resolve())  # noqa: PTH113
    return path if inside else None


def _content_of(file: Path) -> bytes:
    if file.stat().st_size > MAX_SETUP_BYTES:
        raise HubError(f"{file.name} is over 64 KiB, which is too long to be read first.", 2)
    return file.read_bytes()


def _quoted(text: str) -> list[str]:
    return [f"  | {line}" for line in text.strip().split("\n")]
