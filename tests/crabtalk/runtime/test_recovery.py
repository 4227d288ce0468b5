import asyncio
import json
from contextlib import aclosing

import psutil
import pytest

from crabtalk import DaemonError
from crabtalk.runtime import outbox
from crabtalk.runtime.outbox import Outbox
from crabtalk.sdk import Letter
from tests.crabtalk.rig import until
from tests.crabtalk.runtime.test_turns import held, said
from tests.fakes.provider import Gate, Say, use


async def first_letter(rig, to="owner"):
    async with asyncio.timeout(30), aclosing(rig.client().outbox.watch(to)) as letters:
        return await anext(letters)


async def test_a_resumed_turn_goes_on_from_its_last_step_and_counts_them_all(rig, fake):
    gate = Gate()
    fake.script(use("write", path="a", content="1"), Say("half of it", gate=gate))
    await rig.stream("first", key="k")
    until(gate.reached.is_set)
    rig.kill_daemon()
    (rig.work / "a").write_text("edited since")

    fake.script("whole")
    end = await rig.send("first", key="k")
    assert (end.stop, end.content, end.steps) == ("done", "whole", 2)
    assert end.cost_usd == pytest.approx(0.004)
    assert fake.requests[-1].body["messages"] == fake.requests[-2].body["messages"]
    assert (rig.work / "a").read_text() == "edited since"
    assert (await first_letter(rig)).text.endswith("It has now finished:\n\nwhole")


async def test_an_answer_that_was_stored_is_not_asked_for_again(rig, fake):
    fake.script("the answer")
    await rig.send("first", deliver="chat:1")
    until(lambda: rig.records()[-1].get("record") == "title")
    rig.kill_daemon()
    (path,) = rig.home.sessions.glob("*.jsonl")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-2]))

    await rig.client().start()
    until(lambda: any(record.get("record") == "turn_ended" for record in rig.records()))
    assert len(fake.requests) == 1
    assert [letter.text for letter in await rig.client().outbox.waiting()] == ["the answer"]


async def test_three_failed_resumes_park_the_turn_and_the_next_one_runs(rig, fake):
    stream, _ = await held(rig, deliver="chat:1")
    await rig.stream("second", session=stream.session)
    for _ in range(3):
        rig.kill_daemon()
        fake.script(Say("again and again", gate=(gate := Gate())))
        await rig.client().start()
        until(gate.reached.is_set)
    rig.kill_daemon()

    fake.script("two", "three")
    assert (await rig.send("third", session=stream.session)).content == "three"
    assert "parked" in (await first_letter(rig)).text
    assert (await first_letter(rig, "chat")).stop == "error"
    assert said(rig)[0] == "first"
    assert "Do not take it up again" in said(rig)[1]
    assert said(rig)[2:] == ["second", "two", "third"]


async def test_a_cancelled_message_does_not_come_back_with_a_crash(rig, fake):
    stream, _ = await held(rig)
    second = await rig.stream("second", session=stream.session, key="2")
    await rig.client().cancel(second.session, second.turn)
    rig.kill_daemon()
    fake.script("one")
    assert (await rig.send("second", key="2")).stop == "cancelled"
    assert len(fake.requests) == 2


async def test_a_turn_whose_model_is_gone_is_reported(rig, fake):
    await held(rig, model="other")
    rig.kill_daemon()
    rig.home.config.write_text(rig.home.config.read_text().replace(', "other"', ""))
    assert "No provider lists the model 'other'" in (await first_letter(rig)).text


async def test_a_resumed_turn_does_not_wait_for_a_client_that_has_gone(rig, fake):
    await held(rig, mode="ask", attended=True, key="k")
    rig.kill_daemon()
    fake.script(use("write", path="a", content="1"), "could not")
    assert (await rig.send("first", key="k")).content == "could not"
    assert "nobody is there" in rig.results()[0]
    assert not (rig.work / "a").exists()


async def test_a_redelivery_starts_nothing(rig, fake):
    fake.script("once", "for the guest")
    ends = await asyncio.gather(*(rig.send("hi", key="k") for _ in range(8)))
    assert {(end.session, end.content) for end in ends} == {(1, "once")}
    await rig.client().stop()
    (rig.home.cache / "sessions.db").unlink()
    again = await rig.send("hi", key="k")
    assert (again.session, again.content, again.steps, again.stop) == (1, "once", 1, "done")
    guest = await rig.client(sender="tg:1").send("hi", key="k", cwd=rig.work)
    assert (guest.session, guest.content) == (2, "for the guest")


async def test_a_redelivered_steering_message_is_heard_once(rig, fake):
    stream, gate = await held(rig)
    for _ in range(2):
        assert await rig.client().steer(stream.session, "shorter", key="s")
    fake.script("short")
    gate.opened.set()
    await stream.result()
    assert (await rig.send("shorter", key="s")).content == "short"
    assert said(rig) == ["first", "a long answer", "shorter"]


async def test_a_letter_waits_through_restarts_until_it_is_confirmed(rig, fake):
    fake.script("for one", "for two")
    await rig.send(deliver="chat:1")
    await rig.send(deliver="chat:2")
    assert (await first_letter(rig, "chat")).text == "for one"
    rig.kill_daemon()
    letter = await first_letter(rig, "chat")
    assert (letter.to, letter.text, letter.session, letter.stop) == ("chat:1", "for one", 1, "done")
    await rig.client().outbox.confirm(letter.id)
    (left,) = json.loads(rig.cli("outbox", "--json").stdout)
    assert left["text"] == "for two"
    assert rig.cli("outbox", "clear", "nope").returncode == 2
    assert rig.cli("outbox", "clear", left["id"]).stdout == "Removed 1.\n"
    assert rig.cli("outbox").stdout == "The outbox is empty.\n"


async def test_a_watcher_that_leaves_is_let_go(rig):
    await rig.client().start()
    daemon = psutil.Process(rig.pid())
    before = daemon.num_fds()
    for _ in range(20):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(first_letter(rig), 0.02)
    until(lambda: daemon.num_fds() <= before)


async def test_a_bad_destination_or_key_is_refused(rig):
    with pytest.raises(DaemonError, match="telegram:123456789"):
        await rig.send(deliver="telegram")
    with pytest.raises(DaemonError, match="200 characters"):
        await rig.send(key="k" * 201)


async def test_a_destination_that_nobody_collects_from_keeps_its_newest(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_WAITING", 3)
    box = Outbox(tmp_path / "outbox.db")
    await box.put(Letter("other", "b:1", "kept"), *(Letter(str(n), "a:1", "x") for n in range(5)))
    await box.put(Letter("0", "a:1", "again"))
    assert [letter.id for letter in await box.waiting("a")] == ["2", "3", "4"]
    assert [letter.id for letter in await box.waiting("b:1")] == ["other"]
