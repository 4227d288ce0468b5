"""Who starts a service's keeper, now and at each login: systemd, launchd, or nobody."""

import os
import plistlib
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from crabtalk.config.atomic import replace_file
from crabtalk.services.service import Service, ServiceError

MANAGER_VARIABLE = "CRABTALK_SERVICE_MANAGER"
STOP_TIMEOUT_S = 50
UNIT = """\
[Unit]
Description=crabtalk {name}

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=2
# The keeper ends what it started. A daemon that this service happened to start lives on.
KillMode=process
TimeoutStopSec={seconds}

[Install]
WantedBy=default.target
"""


class Background:
    """A plain process. It lasts until the machine restarts."""

    name = "none"

    def is_present(self) -> bool:
        return True

    def start(self, service: Service) -> None:
        quiet = subprocess.DEVNULL
        subprocess.run(
            [*_keeper(service), "--detach"],
            stdin=quiet,
            stdout=quiet,
            stderr=quiet,
            cwd="/",
            start_new_session=True,
            check=False,
        )

    def remove(self, service: Service) -> None:
        return None


class Systemd(Background):
    """A systemd user unit, on Linux."""

    name = "systemd"

    def is_present(self) -> bool:
        return _attempt("systemctl", "--user", "show-environment")

    def start(self, service: Service) -> None:
        program, *arguments = _keeper(service)
        words = [program, *(argument.replace("$", "$$") for argument in arguments)]
        command = " ".join(map(_quoted, words))
        unit = self._unit(service)
        text = UNIT.format(name=service.name, command=command, seconds=STOP_TIMEOUT_S)
        replace_file(unit, os.fsencode(text))
        _call("systemctl", "--user", "daemon-reload")
        _call("systemctl", "--user", "enable", unit.name)
        _call("systemctl", "--user", "restart", unit.name)

    def remove(self, service: Service) -> None:
        unit = self._unit(service)
        _attempt("systemctl", "--user", "disable", "--now", unit.name)
        unit.unlink(missing_ok=True)
        _attempt("systemctl", "--user", "daemon-reload")

    def _unit(self, service: Service) -> Path:
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return settings / "systemd" / "user" / f"{service.label}.service"


class Launchd(Background):
    """A launchd agent, on macOS."""

    name = "launchd"

    def is_present(self) -> bool:
        return _attempt("launchctl", "print", f"gui/{os.getuid()}")

    def start(self, service: Service) -> None:
        self.remove(service)
        agent = {
            "Label": service.label,
            "ProgramArguments": _keeper(service),
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ExitTimeOut": STOP_TIMEOUT_S,
        }
        replace_file(self._plist(service), plistlib.dumps(agent), 0o644)
        _call("launchctl", "bootstrap", f"gui/{os.getuid()}", str(self._plist(service)))

    def remove(self, service: Service) -> None:
        _attempt("launchctl", "bootout", f"gui/{os.getuid()}/{service.label}")
        self._plist(service).unlink(missing_ok=True)

    def _plist(self, service: Service) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{service.label}.plist"


MANAGERS = {manager.name: manager for manager in (Systemd(), Launchd(), Background())}


def choose() -> Background:
    wanted = os.environ.get(MANAGER_VARIABLE)
    if wanted and wanted not in MANAGERS:
        raise ServiceError(f"{MANAGER_VARIABLE} must be one of: {', '.join(MANAGERS)}.", 2)
    return MANAGERS[wanted] if wanted else next(m for m in MANAGERS.values() if m.is_present())


def _keeper(service: Service) -> list[str]:
    module = "crabtalk.services.keeper"
    return [sys.executable, "-P", "-m", module, str(service.home.root), service.name]


def _quoted(state: str) -> str:
    for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("%", "%%"), ("\n", "\\n")):
        state = state.replace(plain, escaped)
    return f'"{state}"'


def _call(*command: str) -> None:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=STOP_TIMEOUT_S + 10,
            check=False,
        )
        if done.returncode == 0:
            return
        problem = done.stderr.decode(errors="replace").strip()[-500:]
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = str(error)
    raise ServiceError(
        f"`{' '.join(command)}` failed: {problem}\n"
        f"{MANAGER_VARIABLE}=none uses a plain background process."
    )


def _attempt(*command: str) -> bool:
    with suppress(ServiceError):
        _call(*command)
        return True
    return False
