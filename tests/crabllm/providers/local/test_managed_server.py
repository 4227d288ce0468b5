import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from crabllm import Fault, Gateway, GatewayConfig, GatewayError, Message, ProviderConfig, Request
from crabllm.providers.local import pool
from tests.crabllm.providers.local import stand_in
from tests.crabllm.providers.local.hub import gguf


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "m.gguf").write_bytes(gguf(window=100_000))
    program = tmp_path / "llama-server"
    program.write_bytes(stand_in.script())
    program.chmod(0o755)
    monkeypatch.setenv("LLAMA_SERVER", str(program))
    return tmp_path


def settings(*models, **more):
    provider = ProviderConfig(kind="llamacpp", models=("m", *models), **more)
    return GatewayConfig(providers={"local": provider})


@pytest.fixture
async def gateway(home):
    async with Gateway(settings(), home=home) as gateway:
        yield gateway


async def ask(gateway, model="m", text="hello"):
    reply = await gateway.complete(Request(model=model, messages=(Message.of("user", text),)))
    return json.loads(reply.message.text)


def starts(home):
    record = home / "models" / "m.gguf.starts"
    return [int(pid) for pid in record.read_text().split()] if record.exists() else []


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.01)


async def test_concurrent_requests_start_one_private_server(gateway, home):
    answers = await asyncio.gather(*(ask(gateway) for _ in range(5)))
    assert starts(home) == [answers[0]["pid"]]
    command = " ".join(answers[0]["arguments"])
    assert "--host 127.0.0.1" in command
    assert answers[0]["key"] not in command
    assert (home / "logs" / "model-m.log").exists()


async def test_a_crashed_server_is_started_again_with_a_new_key(gateway):
    first = await ask(gateway)
    os.kill(first["pid"], signal.SIGKILL)
    second = await ask(gateway)
    assert second["pid"] != first["pid"]
    assert second["key"] != first["key"]


async def test_a_caller_that_gives_up_does_not_spoil_the_start_for_others(gateway, home):
    quitter, stayer = asyncio.create_task(ask(gateway)), asyncio.create_task(ask(gateway))
    await until(lambda: starts(home))
    quitter.cancel()
    assert [(await stayer)["pid"]] == starts(home)


async def test_an_idle_server_is_stopped_but_not_one_with_a_call(home, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_TIMEOUT_S", 0.02)
    (home / "models" / "other.gguf").write_bytes(gguf())
    os.mkfifo(sign := home / "models" / "m.gguf.sign")
    async with Gateway(settings("other", max_retries=0), home=home) as gateway:
        slow = asyncio.create_task(ask(gateway, text="wait for a sign"))
        with await asyncio.to_thread(sign.open, "wb"):
            other = await ask(gateway, "other")
            await until(lambda: not alive(other["pid"]))
        first = await slow
        await until(lambda: not alive(first["pid"]))
        assert (await ask(gateway))["pid"] != first["pid"]


async def test_closing_stops_the_server(home):
    async with Gateway(settings(), home=home) as gateway:
        pid = (await ask(gateway))["pid"]
    assert not alive(pid)


OWNER = """
import asyncio, sys
from pathlib import Path
from crabllm import *

async def main():
    provider = ProviderConfig(kind="llamacpp", models=("m",))
    gateway = Gateway(GatewayConfig(providers={"local": provider}), home=Path(sys.argv[1]))
    await gateway.complete(Request(model="m", messages=(Message.of("user", "hello"),)))
    print("answered", flush=True)
    await asyncio.Event().wait()

asyncio.run(main())
"""


async def test_the_server_dies_with_an_owner_that_is_killed_outright(home):
    with subprocess.Popen([sys.executable, "-c", OWNER, home], stdout=subprocess.PIPE) as owner:
        try:
            assert owner.stdout.readline() == b"answered\n"
            family = psutil.Process(owner.pid).children(recursive=True)
        finally:
            owner.kill()
    assert starts(home)[0] in [member.pid for member in family]
    await until(lambda: not any(alive(member.pid) for member in family))


async def test_new_settings_keep_the_server_unless_they_change_it(gateway):
    first = await ask(gateway)
    gateway.configure(settings(weight=2))
    assert (await ask(gateway))["pid"] == first["pid"]
    gateway.configure(settings(context_window=2048))
    assert "--ctx-size 2048" in " ".join((await ask(gateway))["arguments"])
    await until(lambda: not alive(first["pid"]))


@pytest.mark.parametrize(
    ("trained", "wanted", "expected"),
    [(8192, None, 8192), (262_144, None, 32_768), (262_144, 65_536, 65_536), (8192, 16_384, 8192)],
)
async def test_the_window_is_known_without_a_start_and_is_the_servers(
    home, trained, wanted, expected
):
    (home / "models" / "m.gguf").write_bytes(gguf(trained))
    async with Gateway(settings(context_window=wanted), home=home) as gateway:
        assert await gateway.context_window("m") == expected
        assert not starts(home)
        assert f"--ctx-size {expected}" in " ".join((await ask(gateway))["arguments"])


async def test_a_model_may_be_a_path(home):
    path = home / "my $HOME's model.gguf"
    path.write_bytes(gguf())
    async with Gateway(settings(str(path)), home=home) as gateway:
        assert str(path) in (await ask(gateway, str(path)))["arguments"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "there is no model file"),
        (b"<html>Sign in</html>", "not a whole GGUF file"),
        (gguf()[:50], "not a whole GGUF file"),
        (gguf(weights=b"corrupt"), "not within the file bounds. Its log is "),
    ],
)
async def test_a_bad_model_is_one_line_and_is_not_tried_again(gateway, home, content, words):
    path = home / "models" / "m.gguf"
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(GatewayError, match=words) as failure:
        await ask(gateway)
    assert failure.value.fault == Fault.UNKNOWN_MODEL
    assert "\n" not in str(failure.value)
    assert "base_url" not in str(failure.value)
    assert len(starts(home)) <= 1
    path.write_bytes(gguf())
    assert await ask(gateway)


async def test_a_server_that_never_gets_ready_is_stopped(home, monkeypatch):
    monkeypatch.setattr(pool, "START_TIMEOUT_S", 0.1)
    (home / "llama-server").write_text("#!/bin/sh\nexec sleep 600\n")
    before = set(psutil.Process().children())
    async with Gateway(settings(max_retries=0), home=home) as gateway:
        with pytest.raises(GatewayError, match="was not ready after"):
            await ask(gateway)
        assert set(psutil.Process().children()) <= before


async def test_a_missing_program_names_the_mend(gateway, monkeypatch):
    monkeypatch.setenv("LLAMA_SERVER", "/no/such/program")
    with pytest.raises(GatewayError, match="LLAMA_SERVER is '/no/such/program', which is not"):
        await ask(gateway)
    monkeypatch.delenv("LLAMA_SERVER")
    monkeypatch.setenv("PATH", "/no/such/folder")
    with pytest.raises(GatewayError, match=r"llama-server is not installed\. Install llama\.cpp"):
        await ask(gateway)


async def test_with_a_base_url_nothing_is_started(home, fake):
    fake.script("Hello.")
    async with Gateway(settings(base_url=fake.url), home=home) as gateway:
        reply = await gateway.complete(Request(model="m", messages=(Message.of("user", "hi"),)))
        assert await gateway.context_window("m") is None
    assert (reply.message.text, reply.cost_usd) == ("Hello.", 0)
    assert not starts(home)


async def test_when_memory_is_short_the_longest_idle_server_goes(home, monkeypatch):
    for name in "abc":
        (home / "models" / f"{name}.gguf").write_bytes(gguf(weights=bytes(3000)))
    memory = SimpleNamespace(total=10_000, available=9000)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    async with Gateway(GatewayConfig(), home=home) as gateway:
        pids = {name: (await ask(gateway, name))["pid"] for name in "abac"}
        assert [name for name, pid in pids.items() if alive(pid)] == ["a", "c"]

        monkeypatch.setattr(pool, "CHECK_INTERVAL_S", 0.05)
        memory.available = 100
        last = (await ask(gateway, "b"))["pid"]
        assert not any(map(alive, pids.values()))
        await until(lambda: not alive(last))
