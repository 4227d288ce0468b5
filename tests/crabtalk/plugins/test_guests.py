"""A guest gets nothing of the owner's unless a `[permissions] guests` rule shares it."""

import json

import pytest

from tests.crabtalk.plugins.mcp.test_servers import Server, tool
from tests.crabtalk.plugins.skills.test_use import write as write_skill
from tests.fakes.provider import Say, call, use

PRIVATE = ("OWNER-PERSONA", "OWNER-RULES", "taxes", "mailbox")


@pytest.fixture
def owner(rig, tmp_path):
    """Sets up an owner with one of each thing, and returns a function that shares some."""
    rig.prefix_may_change = "many sessions open with the same message"
    rig.home.identity.write_text("OWNER-PERSONA")
    (rig.work / "AGENTS.md").write_text("OWNER-RULES")
    write_skill(rig.home.skills, "taxes", "Files the returns.", "TAX-NUMBER")
    write_skill(rig.home.skills, "recipes", "Cooks dinner.", "ADD-SALT")
    rig.mailbox, wiki = Server(tmp_path, "mailbox"), Server(tmp_path, "wiki")

    def share(*rules, crab=""):
        guests = f"[permissions]\nguests = {json.dumps(rules)}"
        rig.configure(rig.mailbox.table() + wiki.table() + guests, crab=crab)

    share()
    return share


async def as_guest(rig, *calls, text="go", **who):
    rig.fake.script(Say(calls=list(calls)), "ok")
    await rig.client(sender="tg:1", **who).send(text, cwd=rig.work)
    return rig.results()


def everything_sent(rig):
    return "".join(request.raw.decode() for request in rig.fake.requests)


async def test_a_guest_is_told_of_nothing_that_the_owner_has(rig, owner):
    await as_guest(rig, call("find_tools", query="echo"), call("skill", name="returns"))
    assert [word for word in (*PRIVATE, "recipes", "wiki") if word in everything_sent(rig)] == []


async def test_a_guest_cannot_use_a_tool_or_skill_by_guessing_its_name(rig, owner):
    calls = [tool("mailbox__echo"), call("skill", name="taxes")]
    by_tool, _ = await as_guest(rig, *calls, text="/taxes")
    assert "There is no tool" in by_tool
    assert "TAX-NUMBER" not in everything_sent(rig)
    assert rig.mailbox.logged("started") == []


async def test_a_guest_gets_what_is_shared_and_no_more(rig, owner):
    owner("wiki__echo", "skill(recipes)", "instructions(AGENTS.md)")
    calls = [call("find_tools", query="tool"), tool("wiki__echo"), tool("wiki__env")]
    found, ran, unshared, loaded = await as_guest(rig, *calls, call("skill", name="recipes"))
    assert [spec["name"] for spec in json.loads(found) if "__" in spec["name"]] == ["wiki__echo"]
    assert ran == '["echo", {}]'
    assert "There is no tool" in unshared
    assert "ADD-SALT" in loaded
    assert [word for word in PRIVATE if word in everything_sent(rig)] == ["OWNER-RULES"]
    assert "instructions" not in rig.cli("doctor").stdout


async def test_a_guest_who_may_read_files_sees_only_the_shared_skills_folder(rig, owner):
    owner("read", "skill(recipes)")
    paths = [str(rig.home.skills / name / "SKILL.md") for name in ("recipes", "taxes")]
    shared, private = await as_guest(rig, *(call("read", path=path) for path in paths))
    assert "ADD-SALT" in shared
    assert private.startswith("Denied")


async def test_a_guests_subagent_is_a_guest_too(rig, fake, owner):
    owner(crab='members = ["banker"]')
    rig.home.agent_prompts.mkdir(parents=True, exist_ok=True)
    (rig.home.agent_prompts / "banker.md").write_text("BANKER-PROMPT")
    task = {"agent": "banker", "message": "Look around."}
    fake.script(use("delegate", tasks=[task]), use("find_tools", query="echo"), "Nothing.", "ok")
    await rig.client(sender="tg:1").send("go", cwd=rig.work)
    assert "Nothing." in rig.results()[0]
    assert [word for word in (*PRIVATE, "BANKER-PROMPT") if word in everything_sent(rig)] == []


async def test_an_agent_that_guests_are_sent_to_keeps_its_prompt(rig, fake, owner):
    rig.home.agent_prompts.mkdir(parents=True, exist_ok=True)
    (rig.home.agent_prompts / "support.md").write_text("SUPPORT-PROMPT")
    fake.script("ok")
    await rig.client(sender="tg:1").send("go", cwd=rig.work, agent="support")
    assert "SUPPORT-PROMPT" in rig.sent()[0]["content"]


async def test_the_owners_turn_in_a_group_lists_nothing_private_but_can_use_it(rig, fake, owner):
    in_group = rig.client(group="tg:-5")
    fake.script("ok", use("skill", name="taxes"), "ok")
    await in_group.send("Who files the returns?", cwd=rig.work)
    assert [word for word in PRIVATE if word in everything_sent(rig)] == []
    await in_group.send("Load it.", cwd=rig.work)
    assert "TAX-NUMBER" in rig.results()[0]


async def test_the_owner_in_private_has_everything(rig, fake, owner):
    fake.script("ok")
    await rig.send()
    assert all(word in everything_sent(rig) for word in PRIVATE)
