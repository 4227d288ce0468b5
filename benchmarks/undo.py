"""Time whole turns, through a real daemon and sandbox, in a small folder and in a very large one.

Run it from the top of a clone: `.venv/bin/python -m benchmarks.undo`.
"""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.crabtalk.rig import Rig
from tests.fakes.provider import FakeProvider, use

FILES_IN_A_FOLDER = 20
TURNS = 8


def fill(root, count):
    for number in range(count):
        folder = root / f"d{number // 2000}" / f"e{number // FILES_IN_A_FOLDER}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"f{number}.txt").write_text("version 0\n")


async def timed_turn(rig, command):
    rig.fake.script(use("bash", command=command, timeout=3600), "Done.")
    began = time.perf_counter()
    end = await rig.send(resume=True)
    assert end.stop == "done", end.error
    return time.perf_counter() - began


async def measure(scratch, count):
    with FakeProvider() as fake:
        rig = Rig(scratch / f"home-{count}", scratch / f"work-{count}", fake)
        fill(rig.work, count)
        try:
            await rig.client().start()
            edit = "sed -i s/version.*/version-{}/ d0/e0/f0.txt"
            first, *later = [await timed_turn(rig, edit.format(n)) for n in range(TURNS)]
            print(f"{count:,} files, editing one: the first turn {first:.2f} s, ", end="")
            print(f"a later one {statistics.median(later):.2f} s")
            if count >= 2000:
                print(f"  deleting 2,000: {await timed_turn(rig, 'rm -r d0'):.2f} s")
                began = time.perf_counter()
                await rig.client().undo(1)
                print(f"  undoing that: {time.perf_counter() - began:.2f} s")
        finally:
            rig.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=folder, CRABTALK_SERVICE_MANAGER="none")
        for count in (20, 200_000):
            asyncio.run(measure(Path(folder).resolve(), count))
