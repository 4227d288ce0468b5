import asyncio
import re
from pathlib import Path

import psutil
import pytest

from crabtalk.protocol import pb
from tests.crabtalk.rig import is_alive, until
from tests.fakes.provider import use

# A plain child, one that ignores TERM, one in a session of its own, and one with no environment.
FAMILY = """
sleep 600 & echo $! >> started
(trap '' TERM; exec sleep 600) & echo $! >> started
python3 -c 'import os, time
if os.fork() == 0:
    os.setsid(); print(os.getpid(), flush=True); time.sleep(600)' >> started
env -i sleep 600 & echo $! >> started
echo $$ >> started
until [ $(wc -l < started) -eq 5 ]; do sleep 0.01; done
echo partial output; mv started pids; wait
"""


def family(rig):
    return [int(pid) for pid in until(lambda: list(rig.work.glob("pids")))[0].read_text().split()]


async def bash(rig, command, **arguments):
    return await rig.bash(command, "bypass", **arguments)


async def test_output_and_exit_code_reach_the_model(rig):
    assert await bash(rig, "echo out; echo err >&2; exit 3") == "out\nerr\n[Exit code 3.]"
    assert await bash(rig, "pwd") == f"{rig.work}\n"
    assert await bash(rig, r"printf 'a\xffb'") == "a\ufffdb"


async def test_neither_input_nor_a_background_child_makes_it_wait(rig):
    assert await bash(rig, "cat") == "[Exit code 0: it worked, and printed nothing.]"
    assert await bash(rig, "sleep 600 & echo ok") == "ok\n"


async def test_a_timeout_ends_the_whole_family_and_keeps_the_output(rig):
    result = await bash(rig, FAMILY, timeout=4)
    assert result.startswith("partial output\n[Timed out after 4 s.")
    assert not any(map(is_alive, family(rig)))


async def test_cancelling_ends_the_whole_family_and_keeps_the_output(rig, fake):
    fake.script(use("bash", command=FAMILY))
    stream = await rig.stream(mode="bypass")
    pids = await asyncio.to_thread(family, rig)
    await rig.client().cancel(stream.session)
    assert not any(map(is_alive, pids))
    (result,) = [event async for event in stream if isinstance(event, pb.ToolResultEvent)]
    assert result.output.startswith("partial output\n")
    assert stream.end.stop == "cancelled"


def test_killing_the_daemon_mid_tool_leaves_no_process_and_a_valid_history(rig, fake):
    fake.script(use("bash", command=f"echo ran >> count; {FAMILY}"), "recovered", "next")
    running = rig.spawn("run", "--mode", "bypass", "first")
    pids = family(rig)
    rig.kill_daemon()
    until(lambda: not any(map(is_alive, pids)))
    output, errors = running.communicate()
    assert (running.returncode, output) == (1, "")
    assert "sessions show 1" in errors

    assert rig.cli("run", "--session", 1, "second").stdout == "next\n"
    roles = ["system", "user", "assistant", "tool", "assistant", "user"]
    assert [m["role"] for m in rig.sent()] == roles
    assert "recovered" in rig.cli("outbox").stdout
    assert "outcome of this call is unknown" in rig.results()[0]
    assert (rig.work / "count").read_text() == "ran\n"


async def test_long_output_goes_to_a_file_in_bounded_memory(rig, fake):
    await bash(rig, "true")
    before = psutil.Process(rig.pid()).memory_info().rss
    result = await bash(rig, "echo first; head -c 100000000 /dev/zero | tr '\\0' x; echo last")
    assert psutil.Process(rig.pid()).memory_info().rss - before < 30_000_000
    assert len(result) <= 30_000
    assert result.startswith("first\n")
    assert result.endswith("last\n")
    dropped, path = re.search(r"\[(\d+) of 100000011 bytes dropped.* in (\S+)", result).groups()
    assert 99_970_000 < int(dropped) < 100_000_000
    assert Path(path).stat().st_size == 100_000_011

    fake.script(use("read", path=path, limit=1), "ok")
    await rig.send(resume=True)
    assert rig.results()[-1].startswith("1\tfirst\n")
    Path(path).unlink()


async def test_a_background_command_can_be_polled_and_stopped(rig, fake):
    command = "echo $$ > pid; echo one; until [ -e go ]; do sleep 0.01; done; echo two; sleep 600"
    assert "id 1" in await bash(rig, command, background=True)
    pid = int(until(lambda: (rig.work / "pid").exists() and (rig.work / "pid").read_text()))

    async def process(**arguments):
        fake.script(use("process", id=1, **arguments), "ok")
        await rig.send(resume=True)
        return rig.results()[-1]

    assert (await process(wait=0.2)).startswith("one\n[Still running")
    assert b"In the background: 1:" in fake.requests[-1].raw
    (rig.work / "go").touch()
    assert (await process()).startswith("two\n[Still running")
    assert await process(stop=True) == "[Stopped.]"
    assert not is_alive(pid)
    assert "No background command" in await process()


@pytest.mark.parametrize("how", ["kill the session", "stop the daemon"])
async def test_what_a_command_left_running_ends_with_its_session(rig, how):
    pid = int(await bash(rig, "nohup sleep 600 >/dev/null 2>&1 & echo $!"))
    assert is_alive(pid)
    await (rig.client().kill(1) if how == "kill the session" else rig.client().stop())
    assert not is_alive(pid)


async def test_output_is_what_a_terminal_would_show(rig, sandbox):
    bar = r"printf '\r\033[32m%s/1500 [==========]\033[0m' $n"
    warn = r"[ $n = 700 ] && printf '\nwarning: slow disk\n'"
    key = r"printf '\nsk-fake-\033[31mkey\033[0m-0123456789\n'"
    shown = await rig.bash(f"for n in $(seq 1500); do {bar}; {warn}; done; {key}")
    assert (
        shown == "700/1500 [==========]\nwarning: slow disk\n1500/1500 [==========]\n[redacted]\n"
    )
