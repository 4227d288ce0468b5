"""Our gateway against its peers, on one core. See docs/reference/performance.md."""

import argparse
import math
import os
import resource
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import uvloop

from benchmarks import peers
from benchmarks.figures import hardware
from benchmarks.gateway import measures, report
from benchmarks.gateway.contenders import RECIPES, Gateway, Provider
from benchmarks.gateway.load import WrongReply

MEASURES = ("start", "requests", "chunks", "latency", "streams")


async def one_round(gateways, provider, options, samples, notes):
    """Each gateway takes its turn at one measure before the next measure begins."""

    async def take(name, column, sample):
        try:
            samples[name, column].append(await sample)
        except WrongReply as error:
            if name.startswith("ours"):
                raise
            notes.add(f"{name} failed {column}: {error}")
            samples[name, column].append(math.nan)

    ours = sorted((g for g in gateways if g.name.startswith("ours")), key=lambda g: g.name)
    if "start" in options.measures:
        for gateway in gateways:
            gateway.stop()
            samples[gateway.name, report.START].append(await gateway.start() * 1000)
            samples[gateway.name, report.IDLE].append(gateway.megabytes())
    for work in report.CELLS if "requests" in options.measures else ():
        for gateway in gateways:
            turns = {gateway.name: work}
            if gateway.name == "ours":
                turns[report.UNSEEN] = replace(work, unseen=True)
                turns[report.TRANSLATED] = replace(work, translated=True)
                turns[report.TRANSLATED_UNSEEN] = replace(work, translated=True, unseen=True)
            for name, asked in turns.items():
                await take(name, str(work), measures.cpu_a_request(gateway, asked, options.seconds))
    for gateway in gateways if "chunks" in options.measures else ():
        if gateway.name != "LiteLLM":  # It cannot keep the pace.
            await take(gateway.name, report.CHUNK, measures.cpu_a_chunk(gateway))
    if "latency" in options.measures:
        direct = await measures.latency(provider.port)
        for gateway in (g for g in gateways if g.name != "LiteLLM"):  # It cannot keep the rate.
            through = await measures.latency(gateway.port)
            for column, total, own in zip(
                (report.MEDIAN, report.P99), through, direct, strict=True
            ):
                samples[gateway.name, column].append(total - own)
    for gateway in ours:
        measures.check_the_books(gateway)
    if "streams" in options.measures:
        await take("ours", report.STREAMS, measures.megabytes_with_1000_streams(ours[0]))


async def compare(programs, options, notes):
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("This needs two cores: one for the gateway, and one for its load.")
    os.sched_setaffinity(0, cores[1:])
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    samples, gateways = defaultdict(list), []
    with ExitStack() as stack:
        # Not /tmp, which may be in memory, where SQLite's writes would cost less.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        provider = Provider(folder)
        stack.callback(provider.process.kill)
        for number, (name, program) in enumerate(programs.items()):
            gateway = Gateway(name, program, folder / str(number), provider, cores[0])
            stack.callback(gateway.stop)
            try:
                await gateway.start()  # Not timed, since the first start fills caches.
                gateways.append(gateway)
            except peers.Unavailable as error:
                if name == "ours":
                    raise
                notes.add(str(error))
        for number in range(options.rounds):
            print(f"Round {number + 1} of {options.rounds}", file=sys.stderr)
            await one_round(gateways, provider, options, samples, notes)
            gateways.reverse()
    return {key: values for key, values in samples.items() if not math.isnan(sum(values))}


def main():
    others = [name for name in RECIPES if name != "ours"]
    parser = argparse.ArgumentParser("python -m benchmarks.gateway", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="of load for each sample")
    parser.add_argument("--against", nargs="*", choices=others, default=others)
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=MEASURES)
    options = parser.parse_args()
    programs, notes = {}, set()
    for name in ("ours", *options.against):
        try:
            programs[name] = RECIPES[name][0]()
        except peers.Unavailable as error:
            print(error, file=sys.stderr)
            notes.add(f"{name} was left out: {error}")
    peers.isolate()
    samples = uvloop.run(compare(programs, options, notes))
    makers = (report.per_request, report.others, report.costs, report.added_latency)
    tables = (make(samples) for make in makers)
    method = f"Median (least-most) of {options.rounds} rounds, on {hardware()}."
    print(*tables, method, *sorted(notes), sep="\n\n")


main()
