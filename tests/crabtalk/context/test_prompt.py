import os
from pathlib import Path
from types import SimpleNamespace

from crabtalk.agent.principal import Audience, Principal
from crabtalk.context.prompt import build_head
from crabtalk.plugins.files import FilesPlugin
from crabtalk.plugins.memory import MemoryPlugin
from crabtalk.protocol import pb


async def test_the_first_request_is_at_most_ten_thousand_bytes(rig, fake):
    fake.script("hi")
    await rig.send("hello")
    assert len(fake.requests[0].raw) <= 10_000


async def test_instruction_files_count_from_the_repositorys_root_down(rig, fake):
    inner = rig.work / "repo" / "pkg"
    inner.mkdir(parents=True)
    (inner.parent / ".git").mkdir()
    (rig.work / "AGENTS.md").write_text("Above the root.")
    (inner.parent / "AGENTS.md").write_bytes("At the root.".encode("utf-16"))
    (inner.parent / "CLAUDE.md").symlink_to("AGENTS.md")
    (inner / "CLAUDE.md").write_text("In the package.")
    (Path.home() / ".netrc").write_text("hunter2")
    (inner / "AGENTS.md").symlink_to(Path.home() / ".netrc")
    os.mkfifo(inner / "Crab.md")
    rig.home.identity.write_text("You are Claws.")
    fake.script("hi", "hi")
    await rig.send(cwd=inner)
    system = rig.sent()[0]["content"]
    assert system.startswith("You are Claws.")
    assert system.count("At the root.") == 1
    assert system.index("At the root.") < system.index("In the package.")
    assert "Above the root." not in system
    assert "hunter2" not in system

    await rig.client(sender="tg:1").send("a guest", cwd=inner)
    assert "At the root." not in rig.sent()[0]["content"]


async def test_a_huge_instruction_file_is_cut_to_suit_the_window(rig, fake):
    rig.configure(window=8000)
    (rig.work / "AGENTS.md").write_text("word " * 100_000)
    (rig.work / "CLAUDE.md").write_text("Short and whole.")
    fake.script("hi")
    await rig.send()
    system = rig.sent()[0]["content"]
    assert len(system) < 8000
    assert "[The rest is cut.]" in system
    assert system.endswith("Short and whole.")


def test_a_local_fallback_model_gets_only_the_basic_tools(rig):
    host = SimpleNamespace(home=rig.home, retract=None, sessions=None)
    tools = [*FilesPlugin(host).tools(), *MemoryPlugin(host).tools()]
    audience = Audience(principal=Principal(), agent="crab", cwd=rig.work, window=8192)
    head = build_head(rig.home, audience, "m", tools, [], [], basic_only=True)
    assert [tool.name for tool in head.tools] == ["read", "write", "edit"]


async def test_a_context_window_holds_for_a_model_that_a_pattern_lists(rig, fake):
    rig.configure(window=1_000_000)
    rig.home.config.write_text(rig.home.config.read_text().replace('["m", "other"]', '["m*"]'))
    fake.script("hi")
    steps = [event async for event in await rig.stream() if isinstance(event, pb.StepEndEvent)]
    assert [step.context_window for step in steps] == [1_000_000]
