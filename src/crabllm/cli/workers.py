"""Several processes on one listening socket. One that dies is replaced."""

import asyncio
import logging
import multiprocessing
import signal
import socket
from multiprocessing.process import BaseProcess

import uvloop

from crabllm import server
from crabllm.cli.logs import RedactingFormatter, start_logging
from crabllm.config import GatewayConfig
from crabllm.errors import ConfigError
from crabllm.gateway import Gateway
from crabllm.process import tune_garbage_collector

log = logging.getLogger(__name__)
RESTART_DELAY_S = 1.0


async def supervise(
    config: GatewayConfig, listener: socket.socket, stop: asyncio.Event, count: int, verbose: int
) -> None:
    running: dict[int, BaseProcess] = {}

    async def keep(number: int) -> None:
        while not stop.is_set():
            process = running[number] = multiprocessing.get_context("spawn").Process(
                target=_work, args=(config, listener, number, verbose)
            )
            process.start()
            await _readable(process.sentinel)
            process.join()
            if not stop.is_set():
                log.error("worker %d ended with status %s; restarting it", number, process.exitcode)
                await asyncio.sleep(RESTART_DELAY_S)

    try:
        async with asyncio.TaskGroup() as keepers:
            for number in range(count):
                keepers.create_task(keep(number))
            await stop.wait()
            listener.close()
            for process in running.values():
                process.terminate()
    finally:
        for process in running.values():
            process.kill()


def _work(config: GatewayConfig, listener: socket.socket, number: int, verbose: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends it to the supervisor too.
    tune_garbage_collector()
    try:
        uvloop.run(_serve(config, listener, number, start_logging(verbose)))
    except ConfigError as error:
        log.error("%s", error)
        raise SystemExit(2) from None


async def _serve(
    config: GatewayConfig, listener: socket.socket, number: int, logs: RedactingFormatter
) -> None:
    stop, supervisor = asyncio.Event(), multiprocessing.parent_process()
    assert supervisor is not None
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    orphaned = asyncio.create_task(_readable(supervisor.sentinel))
    orphaned.add_done_callback(lambda _: stop.set())
    async with Gateway(config) as gateway:
        logs.gateway = gateway
        await server.serve(gateway, listener, stop, worker=number)


async def _readable(descriptor: int) -> None:
    ready, loop = asyncio.Event(), asyncio.get_running_loop()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
