"""Requests about the daemon itself."""

import os
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

from crabtalk import __version__
from crabtalk.daemon.encoding import agent_event
from crabtalk.daemon.state import Daemon
from crabtalk.protocol import pb


async def ping(daemon: Daemon, request: pb.Ping) -> None:
    return None


async def hello(daemon: Daemon, request: pb.Hello) -> pb.DaemonInfo:
    return pb.DaemonInfo(
        version=__version__,
        pid=os.getpid(),
        running_turns=len(daemon.runtime.busy_sessions),
        model=daemon.config.model if daemon.config.gateway.providers else "",
        warnings=daemon.warnings,
        tcp_port=daemon.tcp_port,
        code_written_at=daemon.code_written_at,
    )


async def reload(daemon: Daemon, request: pb.ReloadMsg) -> None:
    daemon.settings.reload(request.env)


async def stop(daemon: Daemon, request: pb.StopMsg) -> None:
    daemon.stopping.set()


async def get_stats(daemon: Daemon, request: pb.GetStats) -> pb.DaemonStats:
    return pb.DaemonStats(
        uptime_secs=int(time.monotonic() - daemon.started),
        active_sessions=len(daemon.runtime.busy_sessions),
        registered_agents=len(daemon.config.agents),
        active_model=daemon.config.model,
    )


async def subscribe_events(
    daemon: Daemon, request: pb.SubscribeEvents
) -> AsyncGenerator[pb.AgentEventMsg]:
    async with aclosing(daemon.runtime.sessions.events.subscribe()) as happenings:
        async for happening in happenings:
            if event := agent_event(happening, request.extended):
                yield event
