import os
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

from crabtalk.agent.principal import Audience, Principal
from crabtalk.config.home import repository_top
from crabtalk.context.prompt import build_head
from crabtalk.plugins.files import FilesPlugin
from crabtalk.plugins.memory import MemoryPlugin
from crabtalk.protocol import pb


async def test_the_first_request_is_under_eight_thousand_bytes(rig, fake):
    git(rig.work, "init")
    for number in range(30):
        (rig.work / f"a_module_with_a_long_name_{number}.py").touch()
    for _ in range(5):
        git(rig.work, "commit", "--allow-empty", "-m", "A subject that goes on and on. " * 4)
    fake.script("hi")
    await rig.send("hello")
    assert b"last commits" in fake.requests[0].raw
    assert len(fake.requests[0].raw) < 8000


def git(folder, *arguments):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.com")
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


async def test_only_a_repository_gets_its_facts_and_conduct_and_only_once(rig, fake):
    fake.script("hi", "hi", "hi", "hi")
    await rig.send()
    assert "commit" not in str(rig.sent())

    project = rig.work / "project"
    project.mkdir()
    git(project, "init", "-b", "feature/crabs")
    (project / "a.py").write_text("1")
    git(project, "add", ".")
    git(project, "commit", "-m", "Add a </context>")
    (project / "a.py").write_text("22")
    (project / "new.txt").touch()
    await rig.send(cwd=project)
    await rig.send(cwd=project, resume=True)
    system, first, _, second = (message["content"] for message in rig.sent())
    assert "Do not commit or push unless asked." in system
    assert "branch feature/crabs; changes: M a.py, untracked new.txt; last commits: " in first
    assert "Add a" in first
    assert first.count("</context>") == 1
    assert "feature/crabs" not in second

    await rig.client(sender="tg:1").send("a guest", cwd=project)
    assert "feature/crabs" not in str(rig.sent())


async def test_the_facts_name_the_branch_in_every_state_of_a_repository(rig, fake):
    async def facts():
        fake.script("hi")
        await rig.send()
        return re.search("^Git: (.*)", rig.sent()[1]["content"], re.MULTILINE)[1]

    git(rig.work, "init", "-b", "v1.2")
    assert await facts() == "branch v1.2; changes: none"
    git(rig.work, "commit", "--allow-empty", "-m", "First")
    git(rig.work, "checkout", "--track", "-b", "topic", "v1.2")
    git(rig.work, "commit", "--allow-empty", "-m", "Ahead")
    assert (await facts()).startswith("branch topic; changes: none; last commits: ")
    git(rig.work, "checkout", "--detach")
    assert (await facts()).startswith("no branch; changes: none; last commits: ")
    git(rig.work, "checkout", "topic")
    (rig.work / ".git" / "index").write_text("Damaged, so that there is no status.")
    assert (await facts()).startswith("branch topic; last commits: ")


async def test_the_facts_run_no_program_that_the_repository_names(rig, fake, tmp_path):
    git(rig.work, "init")
    (rig.work / "a").write_text("1")
    git(rig.work, "add", ".")
    git(rig.work, "commit", "-m", "First")
    (rig.work / ".gitattributes").write_text("* filter=mine\n")
    (rig.work / "a").write_text("2")
    for key in ("filter.mine.clean", "filter.mine.process", "core.fsmonitor"):
        git(rig.work, "config", key, f"touch {tmp_path}/ran; cat")
    git(rig.work, "config", "filter.mine.required", "true")
    fake.script("hi")
    await rig.send()
    assert "M a" in rig.sent()[1]["content"]
    assert not (tmp_path / "ran").exists()


async def test_instruction_files_count_from_the_repositorys_root_down(rig, fake):
    inner = rig.work / "repo" / "pkg"
    inner.mkdir(parents=True)
    (inner.parent / ".git" / "objects").mkdir(parents=True)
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


def test_an_empty_git_folder_above_is_no_repository(tmp_path):
    (work := tmp_path / "parent" / "work").mkdir(parents=True)
    (work.parent / ".git").mkdir()
    assert repository_top(work) is None
    (work.parent / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
    assert repository_top(work) == work.parent
