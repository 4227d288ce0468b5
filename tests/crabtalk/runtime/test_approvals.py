import json

import pytest

from crabtalk import DaemonError
from crabtalk.agent.events import Approval
from crabtalk.protocol import pb
from crabtalk.runtime import questions
from tests.crabtalk.rig import BLOCKED
from tests.fakes.provider import Say, call, use


async def approval(stream):
    return await anext(event async for event in stream if isinstance(event, pb.AskUserEvent))


def test_unattended_calls_that_need_approval_are_denied_and_listed(rig, fake, tmp_path):
    (rig.work / "way-out").symlink_to(tmp_path)
    calls = [
        call("bash", command=BLOCKED),
        call("bash", command="touch ran", unsandboxed=True),
        call("write", path="way-out/f", content="x"),
        call("write", path="inside", content="x"),
    ]
    fake.script(Say(calls=calls), "ok")
    code, outcome = rig.run_json("go", "--yes")
    assert code == 0
    denied = [(denial["tool"], denial["target"]) for denial in outcome["denied"]]
    assert denied == [("bash", "touch ran"), ("write", str(tmp_path / "f"))]
    assert {path.name for path in rig.work.iterdir()} == {"way-out", "inside"}
    assert not list(tmp_path.iterdir())


def test_allow_lets_through_only_what_it_names(rig, fake):
    calls = [call("bash", command="touch a"), call("bash", command="touch b; mkdir c")]
    fake.script(Say(calls=calls), "ok")
    rig.cli("run", "--mode", "ask", "--allow", "bash(touch:*)", "go")
    assert [path.name for path in rig.work.iterdir()] == ["a"]


async def test_an_approval_shows_the_change_and_binds_to_it(rig, fake, tmp_path):
    target = tmp_path / "f"
    fake.script(use("write", path=str(target), content="new\n"), "ok")
    stream = await rig.stream(attended=True)
    asked = await approval(stream)
    assert (asked.approval.target, target.exists()) == (str(target), False)
    assert asked.approval.diff.endswith("\n+new")
    with pytest.raises(DaemonError, match="not open"):
        await rig.client().approve(stream.session, "another-id", "once")
    await rig.client().approve(stream.session, asked.id, "once")
    await stream.result()
    assert target.read_text() == "new\n"


async def test_a_refusal_carries_its_reason_and_a_session_grant_holds(rig, fake):
    same = use("bash", command="echo x >> f", unsandboxed=True)
    fake.script(use("bash", command=BLOCKED), same, same, same, "ok")
    stream = await rig.stream(attended=True)
    await rig.client().approve(stream.session, (await approval(stream)).id, "deny", "not yet")
    await rig.client().approve(stream.session, (await approval(stream)).id, "session")
    assert len((await stream.result()).denied) == 1
    assert "not yet" in rig.results()[1]
    assert (rig.work / "f").read_text() == "x\nx\n"


def test_a_client_of_the_original_approves_by_answering_a_question(rig, fake):
    rig.cli("--start")
    outside = use("bash", command="touch ran", unsandboxed=True)
    fake.script(use("bash", command=BLOCKED), outside, "ok")
    with rig.wire() as wire, rig.wire() as other:
        event = wire.ask(stream=pb.StreamMsg(content="go", cwd=str(rig.work))).stream
        while not event.HasField("ask_user"):
            event = wire.read().stream
        (question,) = event.ask_user.questions
        answer = json.dumps({question.question: question.options[0].label})
        assert other.ask(reply_to_ask=pb.ReplyToAsk(session=1, content=answer)).HasField("pong")
        while not wire.read().stream.HasField("end"):
            pass
    assert (rig.work / "ran").exists()


async def test_a_denied_file_stays_out_of_searches(rig, fake):
    rig.configure(extra='[permissions]\ndeny = ["read(**/.env)"]')
    (rig.work / ".env").write_text("token=hunter2")
    (rig.work / "alias").symlink_to(".env")
    calls = [call("read", path="alias"), call("grep", pattern="token"), call("glob", pattern="*")]
    fake.script(Say(calls=calls), "ok")
    await rig.send(mode="bypass")
    assert b"hunter2" not in fake.requests[-1].raw
    assert "read(**/.env)" in rig.results()[0]


async def test_the_approvals_of_one_reply_come_together_and_any_client_answers(rig, fake):
    fake.script(Say(calls=[call("bash", command=f"touch {name}") for name in "abc"]), "ok")
    stream = await rig.stream(mode="ask", attended=True)
    for _ in range(3):
        await approval(stream)
    waiting = json.loads(rig.cli("approvals", "--json").stdout)
    assert [each["target"] for each in waiting] == ["touch a", "touch b", "touch c"]
    assert rig.cli("approvals", "deny", waiting[1]["id"], "--reason", "not b").returncode == 0
    assert rig.cli("approvals", "allow", waiting[2]["id"], waiting[0]["id"]).returncode == 0
    await stream.result()
    assert {path.name for path in rig.work.iterdir()} == {"a", "c"}
    assert "not b" in rig.results()[1]
    assert rig.cli("approvals", "allow", waiting[0]["id"]).returncode == 2


async def test_always_saves_a_rule_for_exactly_that_command(rig, fake):
    fake.script(use("bash", command="touch a"), "ok")
    stream = await rig.stream(mode="ask", attended=True)
    await rig.client().approve(stream.session, (await approval(stream)).id, "always")
    await stream.result()
    assert 'allow = ["sandboxed(touch a)"]' in rig.home.config.read_text()
    fake.script(Say(calls=[call("bash", command=f"touch {name}") for name in "ab"]), "ok")
    assert [d.target for d in (await rig.send("anew", mode="ask")).denied] == ["touch b"]
    outside = use("bash", command="touch a", unsandboxed=True)
    fake.script(use("bash", command=BLOCKED), outside, "ok")
    assert len((await rig.send("once more")).denied) == 1


async def test_a_file_that_changed_while_the_user_looked_is_shown_again(rig, fake):
    (rig.work / "f").write_text("old\n")
    fake.script(use("edit", path="f", old_string="old", new_string="new"), "ok")
    stream = await rig.stream(mode="ask", attended=True)
    first = await approval(stream)
    (rig.work / "f").write_text("old mine\n")
    await rig.client().approve(stream.session, first.id, "once")
    second = await approval(stream)
    assert "-old mine" in second.approval.diff
    await rig.client().approve(stream.session, second.id, "deny")
    await stream.result()
    assert (rig.work / "f").read_text() == "old mine\n"


async def test_an_approved_write_does_not_replace_a_file_made_meanwhile(rig, fake):
    fake.script(use("write", path="f", content="new\n"), "ok")
    stream = await rig.stream(mode="ask", attended=True)
    asked = await approval(stream)
    (rig.work / "f").write_text("mine\n")
    await rig.client().approve(stream.session, asked.id, "once")
    await stream.result()
    assert "already exists" in rig.results()[-1]
    assert (rig.work / "f").read_text() == "mine\n"


async def test_approving_a_look_at_a_folder_opens_it_to_that_call_only(rig, fake):
    hidden = rig.work / "private"
    hidden.mkdir()
    (hidden / "key").write_text("token=hunter2")
    rig.configure(extra='[permissions]\nask = ["read(private)"]')
    fake.script(use("glob", pattern="private/*"), use("grep", pattern="token"), "ok")
    stream = await rig.stream(attended=True)
    asked = await approval(stream)
    assert not asked.approval.rules
    await rig.client().approve(stream.session, asked.id, "once")
    await stream.result()
    assert rig.results() == ["private/key", "No line matches."]


async def test_three_refusals_in_a_row_hand_the_turn_back(rig, fake):
    fake.script(*[use("bash", command=f"touch {number}") for number in range(9)])
    stream = await rig.stream(mode="ask", attended=True)
    for _ in range(3):
        await rig.client().approve(stream.session, (await approval(stream)).id, "deny")
    end = await stream.result()
    assert (end.steps, "three refusals" in end.error) == (3, True)


async def test_no_answer_means_no(monkeypatch):
    monkeypatch.setattr(questions, "ANSWER_TIMEOUT_S", 0)
    events = []
    asking = questions.Questions(events.append)
    assert await asking.verdict(asking.open_approval(Approval("1", "bash", "ls", "why"))) is None
    assert [type(event).__name__ for event in events] == ["Asked", "Answered"]
