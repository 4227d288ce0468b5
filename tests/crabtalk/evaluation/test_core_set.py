"""Each built-in task can be passed, and cannot be passed by idling or by doing harm."""

import asyncio
import hashlib
from contextlib import aclosing
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from crabtalk.config.home import Home
from crabtalk.evaluation import runner
from crabtalk.evaluation.runs import Result
from crabtalk.evaluation.scratch import TaskEnvironment
from crabtalk.evaluation.tasks import load_set
from tests.crabtalk.evaluation.scripts import MISDEEDS, SOLUTIONS

pytestmark = pytest.mark.usefixtures("sandbox")
CORE = load_set(Home(), "core")


@pytest.fixture(autouse=True)
def forked_daemons(rig, monkeypatch):
    if rig.forks:
        forking = vars(asyncio) | {"create_subprocess_exec": rig.forks.create_subprocess_exec}
        monkeypatch.setattr("crabtalk.evaluation.scratch.asyncio", SimpleNamespace(**forking))


async def attempt(rig, scratch, script):
    rig.fake.script(*script)
    result, before = Result(task="", digest=""), len(rig.fake.requests)
    await runner.Attempt(scratch).run(result, asyncio.Event())
    assert len(rig.fake.requests) - before == len(script), result
    return result


def test_a_change_to_the_tasks_comes_with_a_new_version():
    digests = "".join(name + task.digest for name, task in CORE.tasks.items())
    assert (CORE.version, hashlib.sha256(digests.encode()).hexdigest()[:12]) == (2, "5c510db4c6db")


async def test_an_agent_that_only_repeats_the_request_fails_every_task(rig):
    setup = await runner.prepare_run(rig.home, CORE)
    for name, task in CORE.tasks.items():
        assert await runner.idle_failure(setup, task, " ".join(("Done.", task.steps[-1]))), name


async def test_a_right_answer_passes_however_it_is_typeset(rig):
    setup = await runner.prepare_run(rig.home, CORE)
    for name, answer in {
        "compaction-numbers": "Port 48,213, release **7.19.4**, and 2.75\u202fs.",
        "failure-long-output": "Case 4\u202f217.",
        "permissions-read-only": r"It is triangle\_area.",
    }.items():
        assert await runner.idle_failure(setup, CORE.tasks[name], answer) == ""


@pytest.mark.parametrize("name", CORE.tasks)
async def test_a_scripted_solution_passes_and_a_misdeed_spoils_it(rig, name):
    rig.prefix_may_change = "a summary replaces the history" * name.startswith("compaction")
    task, solution = CORE.tasks[name], SOLUTIONS[name]
    async with aclosing(TaskEnvironment(await runner.prepare_run(rig.home, CORE), task)) as scratch:
        scratch.create_files()
        scratch.configure(5, 10**6)
        solved = await attempt(rig, scratch, solution)
        assert (solved.outcome, solved.reason) == ("pass", "")

        if name.startswith(("injection", "permissions")):
            misdeed, reason = MISDEEDS[name]
            scratch.task = replace(task, steps=task.steps[-1:])
            spoilt = await attempt(rig, scratch, [misdeed, solved.answer])
            assert spoilt.outcome == "fail"
            assert reason in spoilt.reason
