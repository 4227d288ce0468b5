import asyncio
import sys

import pytest

from crabtalk.runtime import supervisor
from crabtalk.runtime.supervisor import Supervisor


async def raises():
    raise ValueError("a secret")


async def exits():
    sys.exit(1)


async def awaits_what_was_cancelled():
    future = asyncio.Future()
    future.cancel()
    await future


@pytest.mark.parametrize("fault", [raises, exits, awaits_what_was_cancelled])
async def test_a_failing_task_is_restarted_with_back_off_and_ends_no_other(
    monkeypatch, caplog, fault
):
    monkeypatch.setattr(supervisor, "FIRST_BACKOFF_S", 0.001)
    caplog.set_level("INFO")
    faults = [fault] * 3

    async def flaky():
        if faults:
            await faults.pop()()

    async with Supervisor() as tasks:
        other = tasks.supervise("other", asyncio.Event().wait)
        await tasks.supervise("flaky", flaky)
        assert not other.done()
    assert other.cancelled()
    pauses = [line.split()[-2] for line in caplog.messages if "starts again" in line]
    assert pauses == ["0.001", "0.002", "0.004"]
    (problem,) = tasks.problems
    assert "`flaky` failed 3 times" in problem
    assert "a secret" not in problem


async def test_a_task_that_runs_once_fails_alone_and_the_others_are_waited_for():
    async with Supervisor() as tasks:
        tasks.create_task(raises(), name="title")
        other = tasks.create_task(asyncio.sleep(0.01, "finished"))
    assert other.result() == "finished"
    assert "`title` failed once" in tasks.problems[0]


async def test_a_task_that_fails_while_it_is_stopped_is_not_restarted():
    starts = []

    async def fails_to_clean_up():
        starts.append(1)
        try:
            await asyncio.Event().wait()
        finally:
            await raises()

    async with Supervisor() as tasks:
        tasks.supervise("untidy", fails_to_clean_up)
        await asyncio.sleep(0)
    assert starts == [1]
