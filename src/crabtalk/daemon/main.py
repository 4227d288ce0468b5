"""The daemon's life: claim the home, wire the parts together, serve, and drain."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing, closing
from functools import partial
from logging.handlers import RotatingFileHandler

from crabllm import ConfigError, Gateway
from crabllm.process import allow_many_files
from crabllm.sqlite import explain_os_error
from crabtalk.config.home import Home
from crabtalk.config.load import load_config
from crabtalk.daemon.abilities import Abilities
from crabtalk.daemon.housekeeping import keep_house
from crabtalk.daemon.listener import Listener
from crabtalk.daemon.notices import OwnerNotices
from crabtalk.daemon.port import keep_port
from crabtalk.daemon.state import Daemon
from crabtalk.daemon.webhooks.outbound import deliver_notices
from crabtalk.guard.parts import Guard
from crabtalk.runtime.core import Runtime
from crabtalk.runtime.recovery import recover
from crabtalk.runtime.supervisor import Supervisor
from crabtalk.runtime.ticket import Setup
from crabtalk.services.launch import FAILED, MISCONFIGURED, READY, TAKEN, claim
from crabtalk.sessions.records import now
from crabtalk.sessions.store import SessionStore

DRAIN_SECONDS = 30
LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"
Report = Callable[[str, str], None]
log = logging.getLogger(__name__)


def serve(home: Home, *, tcp: bool, report: Report, foreground: bool) -> None:
    """Run until stopped. `report` hears once how the start went."""
    try:
        home.create()
        lock = claim(home)
        if lock is None:
            return report(TAKEN, f"A daemon is already running for {home.root}.")
        with lock:
            _set_up_process(home, foreground)
            asyncio.run(_run(home, tcp, report))
    except ConfigError as error:
        report(MISCONFIGURED, str(error))
    except OSError as error:
        report(FAILED, f"The daemon cannot use {home.root}. {explain_os_error(error, home.root)}")


async def _run(home: Home, tcp: bool, report: Report) -> None:
    environ = dict(os.environ)
    config = load_config(home, environ)
    async with AsyncExitStack() as stack:
        gateway = await stack.enter_async_context(Gateway(config.gateway, home=home.root))
        store = stack.enter_context(closing(SessionStore(home)))
        notices = OwnerNotices()
        guard = await stack.enter_async_context(aclosing(Guard(home, notices.add)))
        parts = Abilities(
            home, store, lambda: daemon.runtime, lambda: daemon.refresh(), notices.add
        )
        stack.push_async_callback(parts.recollection.aclose)
        for feature in parts.features:
            if feature.lifespan:
                await stack.enter_async_context(feature.lifespan)
        setup = Setup(
            home=home,
            config=config,
            environ=environ,
            gateway=gateway,
            guard=guard,
            features=parts.features,
            loaded_at=now(),
        )
        tasks = Supervisor()
        daemon: Daemon = Daemon(Runtime(setup, store, tasks, notices.add), parts)
        _redact_log(lambda text: daemon.runtime.setup.secrets.redact(text))
        listener = Listener(daemon)
        stack.push_async_callback(listener.aclose)
        await listener.bind(tcp)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, daemon.stopping.set)
        async with tasks:
            await recover(daemon.runtime)
            await listener.serve()
            tasks.supervise("scheduler", parts.jobs.scheduler.serve)
            tasks.supervise("learning", parts.learning.review_turns)
            tasks.supervise("webhooks", partial(deliver_notices, daemon))
            tasks.supervise("gateway port", partial(keep_port, daemon))
            tasks.supervise("housekeeping", partial(keep_house, daemon))
            tasks.supervise("notices", partial(notices.deliver, daemon.runtime))
            await asyncio.sleep(0)  # So that a port which cannot be had is among the warnings.
            log.info("started; %s", " ".join(daemon.warnings) or "no warnings")
            report(READY, f"Listening on {home.named_socket}.")
            await daemon.stopping.wait()
            tasks.stop_supervised()
            await daemon.runtime.drain(DRAIN_SECONDS)
    log.info("stopped")


def _redact_log(redact: Callable[[str], str]) -> None:
    """On the finished line, so that libraries' messages and tracebacks are covered too."""

    class Redacting(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return redact(super().format(record))

    for handler in logging.getLogger().handlers:
        handler.setFormatter(Redacting(LOG_FORMAT))


def _set_up_process(home: Home, foreground: bool) -> None:
    to_file = RotatingFileHandler(home.log, maxBytes=5 << 20, backupCount=2, encoding="utf-8")
    logging.basicConfig(
        level=logging.INFO,
        format=LOG_FORMAT,
        handlers=[to_file, logging.StreamHandler()] if foreground else [to_file],
    )
    logging.raiseExceptions = False  # On a full disk, each line would print a traceback instead.
    allow_many_files()
