"""Start, stop and look at services."""

import os
import re
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from crabtalk.config import code
from crabtalk.config.home import Home
from crabtalk.config.names import CALLER_VARIABLES, COMMAND, SERVICES
from crabtalk.services import managers
from crabtalk.services.keeper import GRACE_S, terminate_holder
from crabtalk.services.service import DAEMON, Service, ServiceError, ServiceRecord

CRABTALK_COMMAND = (sys.executable, "-P", "-m", "crabtalk.cli")
READY_TIMEOUT_S = 30
SETTLE_S = 2
TAIL_BYTES = 1 << 20
KEPT_VARIABLES = re.compile(
    r"HOME|USER|LOGNAME|SHELL|LANG|TZ|TMPDIR|DBUS_SESSION_BUS_ADDRESS|LD_LIBRARY_PATH"
    r"|(LC|XDG|SSL|CRABTALK|LLAMA|OLLAMA|HF|AWS|OTEL|PYTHON_KEYRING)_\w+"
    r"|\w+_(API_KEY|BASE_URL|PROXY|proxy)"
)


@dataclass(frozen=True)
class Status:
    """How one service stands, as `crabtalk ps` shows it."""

    name: str
    status: str
    """`running`, `starting`, `restarting`, `failed`, `stopped` or `stale`."""
    pid: int
    port: int
    manager: str
    """Empty unless we installed it."""


def start(service: Service, command: Sequence[str], *, announces: bool, force: bool) -> bool:
    """False if it was running already. One that does not come up is not left installed."""
    with service.controlled():
        if status_of(service).status in ("running", "starting") and not force:
            return False
        manager = managers.choose()
        _remove(service)
        service.save(ServiceRecord(list(command), _environment(service), manager.name, announces))
        try:
            _start_and_wait(service)
        except BaseException:
            _remove(service)
            raise
    return True


def start_installed(service: Service, option: str = "") -> bool:
    """Start an installed service, adding `option` to its command. False if it cannot be asked."""
    with service.controlled():
        record = service.record()
        if not (record and managers.MANAGERS[record.manager].is_present()):
            return False
        if option and option not in record.command:
            service.save(replace(record, command=[*record.command, option]))
        if status_of(service).status not in ("running", "starting"):
            terminate_holder(service.keeper)
            _start_and_wait(service)
    return True


def stop(service: Service) -> bool:
    """False if there was nothing to stop."""
    with service.controlled():
        known = service.record_file.exists() or service.program.is_held
        _remove(service)
    return known


def status_of(service: Service) -> Status:
    record = service.record()
    port = service.port
    state = service.keeper.read()[1]
    pid = 0
    if service.program.is_held:
        pid, state = service.program.read()
        status = "running" if state == "ready" else "starting"
    elif service.keeper.is_held and state not in ("up", ""):
        status = "restarting"
    elif service.keeper.is_held or service.group.is_held:
        pid = service.group.read()[0]
        status = "starting" if record and record.announces else "running"
    elif port:
        status = "running" if _is_listening(port) else "stale"
    else:
        status = "failed" if record and state == "2" else "stopped"
    return Status(service.name, status, pid, port, record.manager if record else "")


def statuses(home: Home) -> list[Status]:
    files = [*home.services.glob("*.json"), *home.run.glob("*.port")]
    names = {path.stem for path in (*files, *home.run.glob("services/*.program"))} - {"crabtalk"}
    found = (status_of(Service(home, name)) for name in sorted(names) if COMMAND.fullmatch(name))
    return [each for each in found if each.manager or each.status != "stopped"]


def outdated(home: Home) -> list[str]:
    """A warning for each of our own services, the daemon aside, that began before its code did."""
    from crabtalk.config.channel_plugins import installed_channels

    names = [name for name in (*SERVICES, *installed_channels()) if COMMAND.fullmatch(name)]
    programs = {name: Service(home, name).program for name in names if name != DAEMON}
    return [
        f"{name} runs older code than this command. Run `crabtalk {name} start --force`."
        for name, program in programs.items()
        if program.is_held and program.path.stat().st_mtime * 1000 < code.last_modified_ms()
    ]


def tail(service: Service, lines: int, after: int = 0) -> str:
    try:
        with service.log.open("rb") as log:
            log.seek(max(after, log.seek(0, os.SEEK_END) - TAIL_BYTES))
            text = log.read(TAIL_BYTES).decode(errors="replace")
    except FileNotFoundError:
        return ""
    return "".join(text.splitlines(keepends=True)[-lines:])


def _start_and_wait(service: Service) -> None:
    record = service.record()
    assert record
    logged = service.log.stat().st_size if service.log.exists() else 0
    service.keeper.write(0)
    managers.MANAGERS[record.manager].start(service)
    began = time.monotonic()
    while (waited := time.monotonic() - began) < READY_TIMEOUT_S:
        state = service.keeper.read()[1]
        if state not in ("up", ""):
            said = tail(service, 20, logged).strip().removeprefix("Error: ")
            problem = f"{service.name} did not start. {said or f'It exited with {state}.'}"
            raise ServiceError(problem, 2 if state == "2" else 1)
        settled = record.announces or service.port or waited > SETTLE_S
        if settled and status_of(service).status == "running":
            return
        time.sleep(0.02)
    if not service.keeper.is_held:
        advice = f"{managers.MANAGER_VARIABLE}=none uses a plain background process."
        raise ServiceError(f"{record.manager} did not start {service.label}. {advice}")


def _remove(service: Service) -> None:
    try:
        record = service.record()
    except ServiceError:
        record = None
    # First, so that a keeper which its manager starts again finds nothing to run.
    service.record_file.unlink(missing_ok=True)
    terminate_holder(service.keeper, seconds=GRACE_S + 5)
    terminate_holder(service.group, whole_group=True)
    terminate_holder(service.program)
    if record:
        managers.MANAGERS[record.manager].remove(service)
    service.port_file.unlink(missing_ok=True)


def _environment(service: Service, environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """What a login session would lack. Other variables, which may be secrets, stay off the disk."""
    from crabllm.config.source import REFERENCE
    from crabllm.text import decode

    home = service.home
    wanted = set(CALLER_VARIABLES)
    for pattern in ("*.toml", "config/*.toml", "local/*.toml", "packages/*/*.toml"):
        for path in home.root.glob(pattern):
            with suppress(OSError):
                wanted.update(REFERENCE.findall(decode(path.read_bytes())))
    own = f"{service.name.upper().replace('-', '_')}_"
    kept = {
        k: v
        for k, v in environ.items()
        if k in wanted or KEPT_VARIABLES.fullmatch(k) or k.startswith(own)
    }
    return kept | {"CRABTALK_HOME": str(home.root)}


def _is_listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False
