"""A fork ends as a new interpreter would, or the tests that use one would prove nothing."""

import asyncio
import os
import signal

import pytest

from tests.crabtalk.conftest import COLD
from tests.crabtalk.forks import PROGRAM

pytestmark = pytest.mark.skipif(COLD, reason="nothing is forked")


@pytest.mark.parametrize(
    ("code", "status", "errors"),
    [
        ("1 / 0", 1, "ZeroDivisionError: division by zero\n"),
        ("raise SystemExit(3)", 3, ""),
        ("raise SystemExit('why')", 1, "why\n"),
        ("import atexit, sys; atexit.register(sys.stderr.write, 'late')", 0, "late"),
    ],
)
def test_its_status_and_last_words_arrive(forks, code, status, errors):
    ended = forks.communicate([*PROGRAM, code], dict(os.environ), "/", None)
    assert (ended[0], ended[2].endswith(errors)) == (status, True)


async def test_a_signal_sent_at_once_arrives(forks, tmp_path):
    with (tmp_path / "log").open("wb") as log:
        process = await forks.create_subprocess_exec(
            *PROGRAM, "input()", env=dict(os.environ), cwd="/", stdout=log, stderr=log
        )
    process.terminate()
    await asyncio.wait_for(process.wait(), 30)
    assert process.returncode == -signal.SIGTERM
