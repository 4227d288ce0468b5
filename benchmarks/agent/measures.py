"""One function for each thing that is measured. Each gives rows of the table."""

import asyncio
import os
import re
import shutil
import sysconfig
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.agent.agents import Agent, Crabtalk
from benchmarks.agent.model import Call, Errand, Model, token

STEPS = 50
CROWD = 500
WORDS = 100
THINKING_S = 0.3
GREP_COPIES = 8
MB = 1e6
Samples = dict[str, list[float]]


@dataclass
class Row:
    """`limit` is for the ratio of `ours` to `other`, or for `ours` itself if there is no other."""

    measure: str
    ours: list[float]
    limit: float | None = None
    against: str = ""
    other: list[float] = field(default_factory=list)


@dataclass
class Bench:
    root: Path
    model: Model
    peers: Mapping[str, Callable[[Path, Model], Agent]]
    rounds: int
    cleanup: AsyncExitStack

    def crabtalk(self) -> Crabtalk:
        ours = Crabtalk(self.root / token(), self.model)
        self.cleanup.push_async_callback(ours.client.stop)
        return ours

    def others(self) -> dict[str, Agent]:
        return {name: make(self.root / token(), self.model) for name, make in self.peers.items()}

    async def interleaved(self, trials: Mapping[str, Callable[[], Awaitable[float]]]) -> Samples:
        """Milliseconds. A first round fills each program's caches, and is not counted."""
        samples = defaultdict(list)
        for number in range(self.rounds + 1):
            for name in list(trials)[:: 1 if number % 2 else -1]:
                seconds = await trials[name]()
                await asyncio.sleep(0.05)  # Work that follows a turn is not the next one's.
                samples[name] += [seconds * 1000] if number else []
        return samples


async def hello(bench: Bench) -> AsyncIterator[Row]:
    async def greet(agent: Agent) -> float:
        return await agent.run(agent.errand())

    async def from_cold() -> float:
        seconds = await greet(cold)
        await cold.client.stop()
        return seconds

    warm, cold = bench.crabtalk(), bench.crabtalk()
    agents = {"warm": warm, **bench.others()}
    trials = {name: partial(greet, agent) for name, agent in agents.items()}
    took = await bench.interleaved({"cold": from_cold, **trials})
    yield Row("`run hello`, daemon up, ms", took["warm"], 0.25, "pi", took["pi"])
    yield Row("`run hello`, starting the daemon, ms", took["cold"], 1, "pi", took["pi"])
    yield Row("the same", took["cold"], None, "nanobot", took["nanobot"])


async def read(bench: Bench) -> AsyncIterator[Row]:
    took, _ = await _steps(bench, reads=STEPS)
    yield Row("a step with `read`, ms", took["ours"], 1, "pi", took["pi"])
    yield Row("the same", took["ours"], None, "nanobot", took["nanobot"])


async def bash(bench: Bench) -> AsyncIterator[Row]:
    took, first = await _steps(bench, commands=STEPS)
    yield Row("a step with sandboxed `bash`, ms", took["ours"], 1, "nanobot", took["nanobot"])
    yield Row("the same", took["ours"], 1, "pi", took["pi"])
    yield Row("a session's first `bash`, ms", first["ours"], None, "nanobot", first["nanobot"])


async def later_bash(bench: Bench) -> AsyncIterator[Row]:
    async def first_step(agent: Agent, thinking_s: float) -> float:
        errand = agent.errand(commands=1)
        errand.thinking_s = thinking_s
        await agent.run(errand, *agent.going_on())
        return errand.gaps[0]

    agents = {"ours": bench.crabtalk(), **bench.others()}
    agents.pop("pi", None)
    for thinking_s, model in ((THINKING_S, f"that takes {THINKING_S} s"), (0, "that is instant")):
        trials = {name: partial(first_step, agent, thinking_s) for name, agent in agents.items()}
        took = await bench.interleaved(trials)
        measure = f"a later turn's first `bash`, with a model {model}, ms"
        yield Row(measure, took["ours"], 1, "nanobot", took["nanobot"])


async def grep(bench: Bench) -> AsyncIterator[Row]:
    """In copies of Python's own library, for a word that stands in a few files."""
    ours, word = bench.crabtalk(), token()
    library = Path(sysconfig.get_path("stdlib"))
    for copy in range(GREP_COPIES):
        left_out = shutil.ignore_patterns("site-packages", "__pycache__", "config-*", "*.so")
        shutil.copytree(library, ours.work / str(copy), ignore=left_out)
        (ours.work / str(copy) / "json" / "wanted.py").write_text(f"def find_{word}():\n")

    async def with_tool() -> float:
        errand = bench.model.expect(Errand([Call("grep", {"pattern": f"def \\w+_{word}"}, word)]))
        await ours.run(errand)
        return errand.gaps[0]

    async def with_ripgrep() -> float:
        seconds, output = await ours.command(ripgrep, "-n", f"def \\w+_{word}", ".")
        if output.count(word) != GREP_COPIES:
            raise RuntimeError("ripgrep did not find every line")
        return seconds

    ripgrep = shutil.which("rg")
    trials = {"ours": with_tool, "rg": with_ripgrep} if ripgrep else {"ours": with_tool}
    took = await bench.interleaved(trials)
    files = sum(len(names) for _, _, names in os.walk(ours.work))
    yield Row(
        f"a step with `grep` in {files:,} files, ms", took["ours"], 1.5, "ripgrep", took["rg"]
    )


async def _steps(bench: Bench, **calls: int) -> tuple[Samples, Samples]:
    """Each turn's median step, which leaves out any program's warming up, and its first step."""

    async def overhead(name: str) -> float:
        await agents[name].run(errand := agents[name].errand(**calls))
        first[name].append(errand.gaps[0] * 1000)
        return median(errand.gaps)

    agents, first = {"ours": bench.crabtalk(), **bench.others()}, defaultdict(list)
    took = await bench.interleaved({name: partial(overhead, name) for name in agents})
    return took, defaultdict(list, {name: samples[1:] for name, samples in first.items()})


async def history(bench: Bench) -> AsyncIterator[Row]:
    async def overhead(messages: int) -> float:
        """Of 20 steps, in the middle of which the history has that many messages."""
        session, missing = None, messages - 20
        while missing > 0:
            errand = ours.errand(reads=min(missing // 2 - 1, 90))
            end = await ours.client.send(errand.prompt, session=session, cwd=ours.work)
            errand.verify(end.content)
            session, missing = end.session, missing - 2 * len(errand.calls) - 2
        await ours.run(errand := ours.errand(reads=20), "--session", str(session))
        if errand.history < messages - 20:
            raise RuntimeError(f"the model was sent only {errand.history} messages")
        return median(errand.gaps)

    await (ours := bench.crabtalk()).start()
    took = await bench.interleaved({str(n): partial(overhead, n) for n in (100, 1000)})
    yield Row("a step at 1,000 messages, ms", took["1000"], 2, "at 100", took["100"])


async def idle(bench: Bench) -> AsyncIterator[Row]:
    resident, with_sandbox = [], []
    for _ in range(bench.rounds):
        ours = bench.crabtalk()
        await ours.run(ours.errand(reads=1, commands=1))
        await asyncio.sleep(1)
        resident.append(await _resident(ours))
        await ours.run(ours.errand(commands=1), *ours.going_on())
        await asyncio.sleep(1)
        with_sandbox.append(await _resident(ours))
        await ours.client.stop()
    yield Row("idle after a turn, MB", resident, 60)
    yield Row("for ten seconds after a second turn with `bash`, MB", with_sandbox)


async def crowd(bench: Bench) -> AsyncIterator[Row]:
    async def converse(errand: Errand) -> None:
        stream = await ours.client.stream(errand.prompt, cwd=ours.work)
        errand.verify("".join([event.content async for event in stream if stream.kind == "chunk"]))
        if (end := await stream.result()).stop != "done":
            raise RuntimeError(f"a turn ended with {end.stop}: {end.error}")

    peaks = []
    for _ in range(min(bench.rounds, 3)):
        ours, everyone = bench.crabtalk(), asyncio.Barrier(CROWD)
        await ours.run(ours.errand())
        async with asyncio.timeout(120), asyncio.TaskGroup() as tasks:
            for _ in range(CROWD):
                tasks.create_task(converse(bench.model.expect(Errand([], WORDS, everyone))))
        peaks.append(await _resident(ours, "VmHWM"))
        await ours.client.stop()
    yield Row(f"{CROWD} sessions streaming at once, peak MB", peaks, 200)


async def _resident(ours: Crabtalk, figure: str = "VmRSS") -> float:
    statuses = (Path(f"/proc/{p.pid}/status").read_text() for p in await ours.processes())
    return sum(int(re.findall(rf"{figure}:\s*(\d+)", status)[0]) for status in statuses) * 1024 / MB


MEASURES = {
    each.__name__: each for each in (hello, read, bash, later_bash, grep, history, idle, crowd)
}
