"""Find the daemon: start one where there is none, and replace one that is out of date."""

import asyncio
import logging
import re
import time
from contextlib import closing

from crabtalk import __version__
from crabtalk.client.connection import Connection, DaemonError
from crabtalk.config import code
from crabtalk.config.home import Home
from crabtalk.protocol import pb
from crabtalk.services import launch

DAEMON_TIMEOUT_S = 60
POLL_INTERVAL_S = 0.02
OUTDATED = "The daemon runs older code than this command."
log = logging.getLogger(__name__)


class DaemonConnector:
    """Opens connections to the daemon, after starting or replacing it if need be."""

    def __init__(self, home: Home, may_start: bool) -> None:
        self._home = home
        self._may_start = may_start
        self._checked = False
        self.launched = False

    async def connect(self) -> Connection:
        if self._checked:
            connection = await Connection.open(self._home)
            if connection:
                return connection
        await self.ensure()
        if connection := await Connection.open(self._home):
            return connection
        raise DaemonError(502, f"The daemon went away. Its log is {self._home.log}.")

    async def ensure(self, tcp: bool = False) -> pb.DaemonInfo:
        deadline = time.monotonic() + DAEMON_TIMEOUT_S
        may_replace = True
        while time.monotonic() < deadline:
            info = await self._hello()
            if info and may_replace and _is_older(info) and self._can_replace(info):
                tcp = tcp or bool(info.tcp_port)
                may_replace = False
                await self.stop()
            elif info:
                self._checked = True
                return info
            elif not self._may_start:
                raise DaemonError(503, "The daemon is not running. Run `crabtalk --start`.")
            elif launch.is_claimed(self._home):
                await asyncio.sleep(POLL_INTERVAL_S)  # Another is starting, or on its way out.
            else:
                await self._launch(tcp)
        raise self._no_answer_error()

    async def stop(self) -> bool:
        info = await self._hello()
        connection = await Connection.open(self._home) if info else None
        if connection:
            with closing(connection):
                connection.send(pb.ClientMessage(stop=pb.StopMsg()))
                await connection.receive()
        deadline = time.monotonic() + DAEMON_TIMEOUT_S
        while info and launch.is_claimed(self._home):
            successor = await self._hello()
            if successor and successor.pid != info.pid:
                break
            if time.monotonic() > deadline:
                raise DaemonError(504, f"The daemon does not stop. End it: kill -9 {info.pid}")
            await asyncio.sleep(POLL_INTERVAL_S)
        self._checked = False
        return info is not None

    def _can_replace(self, info: pb.DaemonInfo) -> bool:
        """If an outdated daemon cannot be replaced, it is used as it is, with a warning."""
        if not self._may_start:
            info.warnings.append(f"{OUTDATED} Run `crabtalk --restart`.")
            return False
        from crabtalk.client.upgrade import why_not_replace
        from crabtalk.services.control import outdated

        if reason := why_not_replace(self._home, info):
            if not self._checked:
                log.warning("%s %s", OUTDATED, reason)
            return False
        log.warning(" ".join([f"{OUTDATED} Restarting it.", *outdated(self._home)]))
        return True

    def _no_answer_error(self) -> DaemonError:
        return DaemonError(504, f"The daemon does not answer. See {self._home.log}.")

    async def _launch(self, tcp: bool) -> None:
        try:
            outcome, message = await asyncio.to_thread(launch.launch, self._home, tcp)
        except OSError as error:
            raise DaemonError(500, f"Cannot use {self._home.root}: {error}.") from None
        if outcome in (launch.MISCONFIGURED, launch.FAILED):
            raise DaemonError(422 if outcome == launch.MISCONFIGURED else 500, message)
        if outcome == launch.READY:
            self.launched = True

    async def _hello(self) -> pb.DaemonInfo | None:
        connection = await Connection.open(self._home)
        if connection is None:
            return None
        with closing(connection):
            connection.send(pb.ClientMessage(hello=pb.Hello()))
            try:
                async with asyncio.timeout(DAEMON_TIMEOUT_S):
                    return (await connection.receive()).daemon_info
            except TimeoutError:
                raise self._no_answer_error() from None
            except DaemonError as error:
                if error.code == 502:
                    return None
                raise DaemonError(
                    505,
                    f"The original CrabTalk's daemon is using {self._home.root}. "
                    "Stop it, or set CRABTALK_HOME to another folder.",
                ) from None


def _is_older(info: pb.DaemonInfo) -> bool:
    theirs = (_version_numbers(info.version), info.code_written_at)
    ours = (_version_numbers(__version__), code.last_modified_ms())
    return theirs < ours


def _version_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
