"""Several processes on one listening socket. One that dies is replaced."""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import uvloop

from crabllm import server
from crabllm.cli.logs import RedactingFormatter, start_logging
from crabllm.config import GatewayConfig
from crabllm.errors import ConfigError
from crabllm.gateway import Gateway
from crabllm.process import keep_freed_memory, stop_listing_generators, tune_garbage_collector

log = logging.getLogger(__name__)
RESTART_DELAY_S = 1.0


class Supervisor:
    """Runs the workers. They get their config from it, so a refused file never reaches one."""

    def __init__(self, config: GatewayConfig, listener: socket.socket, verbose: int) -> None:
        self._config, self._listener, self._verbose = config, listener, verbose
        self._running: dict[int, BaseProcess] = {}
        self._pipes: dict[int, Connection] = {}

    async def run(self, count: int, stop: asyncio.Event) -> None:
        try:
            async with asyncio.TaskGroup() as keepers:
                for number in range(count):
                    keepers.create_task(self._keep(number, stop))
                await stop.wait()
                self._listener.close()
                for process in self._running.values():
                    process.terminate()
        finally:
            for process in self._running.values():
                process.kill()

    async def configure(self, config: GatewayConfig) -> None:
        self._config = config
        for pipe in list(self._pipes.values()):
            with suppress(OSError):  # It has died, and its successor starts with this config.
                await asyncio.to_thread(pipe.send, config)

    async def _keep(self, number: int, stop: asyncio.Event) -> None:
        context = multiprocessing.get_context("spawn")
        while not stop.is_set():
            configs, self._pipes[number] = context.Pipe(duplex=False)
            process = self._running[number] = context.Process(
                target=_work, args=(self._config, configs, self._listener, number, self._verbose)
            )
            with configs:
                process.start()
            await _readable(process.sentinel)
            process.join()
            if not stop.is_set():
                log.error("worker %d ended with status %s; restarting it", number, process.exitcode)
                await asyncio.sleep(RESTART_DELAY_S)


def _work(
    config: GatewayConfig, configs: Connection, listener: socket.socket, number: int, verbose: int
) -> None:
    for sent_to_the_supervisor_too in (signal.SIGINT, signal.SIGHUP):
        signal.signal(sent_to_the_supervisor_too, signal.SIG_IGN)
    tune_garbage_collector()
    keep_freed_memory()
    try:
        uvloop.run(_serve(config, configs, listener, number, start_logging(verbose)))
    except ConfigError as error:
        log.error("%s", error)
        raise SystemExit(2) from None


async def _serve(
    config: GatewayConfig,
    configs: Connection,
    listener: socket.socket,
    number: int,
    logs: RedactingFormatter,
) -> None:
    stop_listing_generators()
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with Gateway(config) as gateway:
        logs.gateway = gateway
        following = asyncio.create_task(_follow(configs, gateway))
        # With no supervisor, or with a config that it cannot take, a worker drains and ends.
        following.add_done_callback(lambda _: stop.set())
        await server.serve(gateway, listener, stop, worker=number)


async def _follow(configs: Connection, gateway: Gateway) -> None:
    try:
        while True:
            await _readable(configs.fileno())
            os.set_blocking(configs.fileno(), True)  # The event loop has made it non-blocking.
            gateway.configure(configs.recv())
    except EOFError:
        pass
    except ConfigError as error:
        log.error("a worker cannot take the new config: %s", error)


async def _readable(descriptor: int) -> None:
    ready, loop = asyncio.Event(), asyncio.get_running_loop()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
