"""Each takes one sample of one gateway."""

import asyncio
import re
from statistics import quantiles
from urllib.request import ProxyHandler, build_opener

from benchmarks.gateway.load import Work, drive, latencies
from benchmarks.gateway.upstream import PACED_WORDS, USAGE

CONNECTIONS = 64
RATE, RATE_SECONDS = 250, 4
AFTERWARDS = 0.1
"""Long enough for what a gateway writes behind the reply to be counted too."""


async def cpu_a_request(gateway, work, seconds):
    """In microseconds."""
    for _ in range(3):  # Opens the connections to the provider, and begins each conversation.
        await drive(gateway.port, work, CONNECTIONS)
    before = gateway.cpu()
    count = await drive(gateway.port, work, CONNECTIONS, seconds)
    await asyncio.sleep(AFTERWARDS)
    return (gateway.cpu() - before) / count * 1e6


async def cpu_a_chunk(gateway):
    """In microseconds, the opening and closing of the streams included."""
    before = gateway.cpu()
    count = await drive(gateway.port, Work(streamed=True, pace=20), 200, apart=0.001)
    return (gateway.cpu() - before) / (count * len(PACED_WORDS)) * 1e6


async def latency(port):
    """The median and the 99th percentile, in microseconds."""
    percentiles = quantiles(await latencies(port, RATE, RATE_SECONDS), n=100)
    return percentiles[49] * 1e6, percentiles[98] * 1e6


async def megabytes_with_1000_streams(gateway):
    """The most that was seen while they ran, in a process that has done nothing else."""
    gateway.stop()
    await gateway.start()
    streams = asyncio.ensure_future(drive(gateway.port, Work(streamed=True, pace=80), 1000))
    most = sockets = 0
    while not streams.done():
        most, sockets = max(most, gateway.megabytes()), max(sockets, gateway.process.num_fds())
        await asyncio.sleep(0.25)
    await streams
    assert sockets > 2000, "the streams were never all open at once"
    return most


def check_the_books(gateway):
    """Our gateway must have counted and priced every call."""
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{gateway.port}/metrics") as reply:
        text = reply.read().decode()
    calls, tokens, dollars = (
        sum(map(float, re.findall(rf"^crabllm_{series}.* (\S+)$", text, re.MULTILINE)))
        for series in ("requests_total", 'tokens_total.*"output"', "cost_usd_total")
    )
    assert dollars and tokens == calls * USAGE["completion_tokens"], text
