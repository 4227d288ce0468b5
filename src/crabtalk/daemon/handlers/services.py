"""Requests about services. Each service's own command does the work, as it would in a terminal."""

import asyncio
import subprocess
import tempfile

from crabtalk.agent.errors import Refused
from crabtalk.daemon.state import Daemon
from crabtalk.protocol import pb
from crabtalk.services.commands import service_command
from crabtalk.services.control import tail
from crabtalk.services.service import DAEMON, Service, ServiceError

PATIENCE = 120


async def start_service(daemon: Daemon, request: pb.StartServiceMsg) -> None:
    verb = ["start", "--force"] if request.force else ["start"]
    await asyncio.to_thread(_command, daemon, request.name, verb)


async def stop_service(daemon: Daemon, request: pb.StopServiceMsg) -> None:
    await asyncio.to_thread(_command, daemon, request.name, ["stop"])


async def service_logs(daemon: Daemon, request: pb.ServiceLogsMsg) -> pb.ServiceLogOutput:
    text = await asyncio.to_thread(tail, _service(daemon, request.name), request.lines or 50)
    return pb.ServiceLogOutput(content=daemon.settings.redact(text))


def _service(daemon: Daemon, name: str) -> Service:
    try:
        return Service(daemon.home, name)
    except ServiceError as error:
        raise Refused(400, str(error)) from None


def _command(daemon: Daemon, name: str, verb: list[str]) -> None:
    if _service(daemon, name).name == DAEMON:
        raise Refused(400, f"Run `crabtalk daemon {verb[0]}` in a terminal.")
    if not (command := service_command(daemon.home, name)):
        raise Refused(404, f"There is no service {name!r}, and no crabtalk-{name} on PATH.")
    # Not a pipe, which the service that it starts might keep open.
    with tempfile.TemporaryFile() as output:
        try:
            code = subprocess.call(
                [*command, *verb],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**daemon.settings.current.environ, "CRABTALK_HOME": str(daemon.home.root)},
                start_new_session=True,
                timeout=PATIENCE,
            )
        except subprocess.TimeoutExpired:
            raise Refused(504, f"`crabtalk {name} {verb[0]}` took over {PATIENCE} s.") from None
        output.seek(0)
        said = output.read(4000).decode(errors="replace").strip()
    if code:
        said = daemon.settings.redact(said)
        raise Refused(422 if code == 2 else 500, said or f"crabtalk-{name} exited with {code}.")
