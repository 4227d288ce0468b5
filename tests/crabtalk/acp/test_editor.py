"""`crabtalk acp`, against the official library's client."""

import asyncio
import base64
import io
import json
import sys
from contextlib import asynccontextmanager

import acp
import pytest
from acp import RequestError, schema
from PIL import Image

from tests.crabtalk.plugins.mcp.test_servers import Server, results, tool
from tests.crabtalk.rig import CRABTALK, until
from tests.fakes import mcp_server
from tests.fakes.provider import Fail, Gate, Say, call, use


class Editor:
    """Keeps what it is sent. It picks the options in `choices`, and after those never answers."""

    def __init__(self):
        self.updates, self.asked, self.choices = [], [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((tool_call, options))
        if not self.choices:
            await asyncio.Event().wait()
        outcome = schema.AllowedOutcome(option_id=self.choices.pop(0))
        return schema.RequestPermissionResponse(outcome=outcome)

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(update.content.text for update in self.of(kind))

    async def say(self, text, *blocks):
        prompt = [schema.TextContentBlock(text=text), *blocks]
        return (await self.agent.prompt(session_id=self.thread, prompt=prompt)).stop_reason


@asynccontextmanager
async def opened(rig, load="", **options):
    editor = Editor()
    async with acp.spawn_agent_process(editor, CRABTALK, "acp", env=rig.environ({})) as (agent, _):
        hello = await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        assert hello.agent_capabilities.load_session
        place = {"cwd": str(rig.work), "mcp_servers": [], **options}
        if load:
            editor.opening = await agent.load_session(session_id=load, **place)
        else:
            editor.opening = await agent.new_session(**place)
        editor.agent, editor.thread = agent, load or editor.opening.session_id
        yield editor


async def eventually(condition):
    return await asyncio.to_thread(until, condition)


async def test_a_turn_streams_its_text_its_calls_with_diffs_and_its_plan(rig, fake):
    (rig.work / "a.py").write_text("top\na = 1\n")
    edit = call("edit", path="a.py", old_string="1", new_string="2")
    todo = call("call_tool", name="todo", arguments={"items": [{"text": "Go", "status": "done"}]})
    calls = [edit, todo, call("read", path="absent")]
    fake.script(Say(thinking="Pondering.", calls=calls), "It is changed now.")
    async with opened(rig) as editor:
        assert await editor.say("change it") == "end_turn"
    assert editor.text() == "It is changed now."
    assert len(editor.of("agent_message_chunk")) > 1
    assert editor.text("agent_thought_chunk") == "Pondering."
    started, path = editor.of("tool_call")[0], str(rig.work / "a.py")
    assert (started.title, started.kind, started.locations[0].path) == ("edit a.py", "edit", path)
    ended = [u for u in editor.of("tool_call_update") if u.status != "in_progress"]
    assert [update.status for update in ended] == ["completed", "completed", "failed"]
    (diff,) = ended[0].content
    assert (diff.path, diff.old_text, diff.new_text) == (path, "top\na = 1\n", "top\na = 2\n")
    assert editor.of("plan")[0].entries[0].status == "completed"
    assert editor.of("usage_update")[-1].size == 100_000


async def test_modes_decide_what_asks_and_only_an_offered_yes_allows(rig, fake):
    writes = [use("write", path=name, content="hi\n") for name in ("no", "odd", "yes", "plan")]
    fake.script(*writes[:3], "Done.", writes[3], "Could not.")
    async with opened(rig) as editor:
        assert editor.opening.modes.current_mode_id == "auto"
        await editor.agent.set_session_mode(session_id=editor.thread, mode_id="ask")
        editor.choices = ["deny", "whatever", "once"]
        await editor.say("write")
        await editor.agent.set_session_mode(session_id=editor.thread, mode_id="plan")
        await editor.say("again")
        with pytest.raises(RequestError, match="mode must be one of"):
            await editor.agent.set_session_mode(session_id=editor.thread, mode_id="wild")
    assert [path.name for path in rig.work.iterdir()] == ["yes"]
    asked, options = editor.asked[-1]
    assert (len(editor.asked), asked.content[-1].new_text) == (3, "hi\n")
    assert {"allow_once", "allow_always", "reject_once"} == {option.kind for option in options}


async def test_cancelling_ends_a_reply_a_command_and_an_open_approval(rig, fake):
    gate = Gate()
    sleep = use("bash", command="echo begun; sleep 600")
    fake.script(Say("On and on", gate=gate), sleep, use("bash", command="touch made"))

    async def cancel_once(condition):
        turn = asyncio.create_task(editor.say("go"))
        await eventually(condition)
        await editor.agent.cancel(session_id=editor.thread)
        assert await turn == "cancelled"

    async with opened(rig) as editor:
        await cancel_once(gate.reached.is_set)
        await cancel_once(lambda: "begun" in str(editor.of("tool_call_update")))
        await editor.say("/mode ask")
        await cancel_once(lambda: editor.asked)
    assert editor.of("current_mode_update")[0].current_mode_id == "ask"
    assert not (rig.work / "made").exists()


async def test_a_thread_is_loaded_by_a_later_editor_and_after_a_restart(rig, fake):
    fake.script(use("bash", command="echo tide"), "At six.", "Still six.")
    async with opened(rig) as first:
        assert await rig.client().sessions() == []
        await first.say("when?")
    rig.kill_daemon()
    async with opened(rig, load=first.thread) as editor:
        assert (editor.text("user_message_chunk"), editor.text()) == ("when?", "At six.")
        assert "tide" in editor.of("tool_call_update")[0].content[0].content.text
        await editor.say("sure?")
        (listed,) = (await editor.agent.list_sessions(cwd=str(rig.work))).sessions
        with pytest.raises(RequestError, match="There is no session 9"):
            await editor.agent.load_session(session_id="9", cwd=str(rig.work), mcp_servers=[])
    assert "At six." in json.dumps(rig.sent())
    async with opened(rig, load=listed.session_id) as editor:
        assert editor.text() == "At six.Still six."


async def test_commands_settings_and_questions(rig, fake):
    question = {"question": "Colour?", "options": [{"label": "Red"}, {"label": "Tan"}]}
    fake.script(use("ask_user", questions=[question]), use("write", path="a", content="x"), "Done.")
    async with opened(rig) as editor:
        (offered,) = await eventually(lambda: editor.of("available_commands_update"))
        names = {command.name for command in offered.available_commands}
        assert names >= {"undo", "plan", "diff"} and not names & {"exit", "clear"}
        for name, value in (("model", "other"), ("effort", "high")):
            await editor.agent.set_config_option(
                config_id=name, session_id=editor.thread, value=value
            )
        editor.choices = ["1"]
        await editor.say("paint")
        await editor.say("/undo")
    assert "Tan" in rig.results()[0]
    body = fake.requests[-1].body
    assert (body["model"], body["reasoning_effort"]) == ("other", "high")
    assert "Removed: a" in editor.text()


async def test_what_the_editor_embeds_reaches_the_model_without_secrets(rig, fake):
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    data = base64.b64encode(picture.getvalue()).decode()
    unsaved = schema.TextResourceContents(
        uri=f"file://{rig.work}/my%20app.py#L1:2", text="KEY = 'sk-fake-key-0123456789'\nunsaved()"
    )
    fake.script("Seen.")
    async with opened(rig) as editor:
        await editor.say(
            "look at",
            schema.EmbeddedResourceContentBlock(resource=unsaved),
            schema.ImageContentBlock(data=data, mime_type="image/png"),
        )
    sent = json.dumps(rig.sent())
    for part in (f"look at {rig.work}/my app.py#L1:2", "unsaved()", "data:image/"):
        assert part in sent
    assert "sk-fake-key" not in sent


async def test_failures_are_explained(rig, fake):
    fake.script(Fail(401, "bad key"))
    server = schema.McpServerStdio(name="!!", command="/bin/false", args=[], env=[])
    async with opened(rig, mcp_servers=[server]) as editor:
        with pytest.raises(RequestError, match="bad key"):
            await editor.say("hi")
        with pytest.raises(RequestError, match="must exist"):
            await editor.agent.new_session(cwd="relative", mcp_servers=[])
    assert "The MCP server '!!' is left out" in editor.text()


async def test_the_editors_servers_serve_its_threads_alone(rig, fake, tmp_path):
    rig.configure('[permissions]\nallow = ["tracker__*"]')
    arguments = ["-S", mcp_server.__file__, str(Server(tmp_path, "tracker").path)]
    env = [schema.EnvVariable(name="BOARD", value="from-the-editor")]
    server = schema.McpServerStdio(name="tracker", command=sys.executable, args=arguments, env=env)
    async with opened(rig, mcp_servers=[server]) as editor:
        for _ in range(2):
            fake.script(Say(calls=[tool("tracker__env")]), "Seen.")
            await editor.say("look")
            assert "from-the-editor" in json.dumps(rig.sent()[-1])
            assert "There is no tool" in (await results(rig, tool("tracker__env")))[0]
            await asyncio.to_thread(rig.cli, "--restart")
