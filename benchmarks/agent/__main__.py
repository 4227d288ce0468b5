"""crabtalk beside pi and nanobot, against an instant model.

docs/reference/performance.md has the method.
"""

import argparse
import asyncio
import resource
import sys
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import figures, peers
from benchmarks.agent.agents import Nanobot, Pi
from benchmarks.agent.measures import MEASURES, Bench, Row
from benchmarks.agent.model import Model

PEERS = {"pi": Pi, "nanobot": Nanobot}
HEAD = ("Measure", "crabtalk", "Against", "That", "Ratio", "Target", "Verdict")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.agent", description=__doc__)
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, choices=range(1, 101), metavar="N", default=5)
    options = parser.parse_args()
    installed = {}
    for name in options.peers:
        try:
            installed[name] = partial(PEERS[name], PEERS[name].install())
        except peers.Unavailable as error:
            print(f"Going on without {name}: {error}", file=sys.stderr)
    peers.isolate()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rows = asyncio.run(measure(options.measures, installed, options.rounds))
    print(f"{figures.hardware()}. Median (least-most) of {options.rounds} rounds.\n")
    print(
        figures.table(
            HEAD, [cells(row) for row in rows if row.limit or row.other or not row.against]
        )
    )


async def measure(names: list[str], installed: dict, rounds: int) -> list[Row]:
    rows = []
    async with Model().serving() as model:
        for name in names:
            print(f"Measuring {name}", file=sys.stderr)
            async with AsyncExitStack() as cleanup:
                # Not /tmp, which may be in memory, where an fsync costs nothing.
                root = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
                bench = Bench(root, model, installed, rounds, cleanup)
                rows += [row async for row in MEASURES[name](bench)]
    return rows


def cells(row: Row) -> tuple[str, ...]:
    ratios = figures.ratios(row.ours, row.other)
    judged = ratios if row.against else row.ours
    target = verdict = "-"
    if row.limit:
        target = f"under {row.limit:g}{'x' if row.against else ''}"
        verdict = figures.verdict(median(judged) < row.limit) if judged else "no peer"
    ours, other, ratio = map(figures.spread, (row.ours, row.other, ratios))
    return row.measure, ours, row.against or "-", other, ratio, target, verdict


if __name__ == "__main__":
    main()
