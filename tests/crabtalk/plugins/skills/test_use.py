import json
from pathlib import Path

import pytest

from crabtalk.protocol import pb
from tests.crabtalk.rig import BLOCKED, until
from tests.fakes.provider import Say, call, use


def write(root, name, description="Does a thing.", body="Do it well.", more=""):
    (root / name).mkdir(parents=True, exist_ok=True)
    text = f"---\nname: {name}\ndescription: {description}\n{more}\n---\n{body}\n"
    (root / name / "SKILL.md").write_text(text)
    return root / name


def package(rig):
    (rig.home.packages / "me").mkdir(parents=True)
    (rig.home.packages / "me" / "kit.toml").write_text('[package]\nname="kit"\nrepository="kit"')
    return rig.home.checkouts / "kit"


def said(rig):
    return json.dumps(rig.sent()[-1])


def test_skills_are_listed_from_every_place_with_what_cannot_be_loaded(rig):
    write(rig.home.skills, "mine")
    write(rig.work / ".claude/skills", "mine", "An impostor.")
    write(rig.work / ".agents/skills", "ours")
    write(package(rig) / "deep/down", "packed")
    write(Path.home() / ".codex/skills", "theirs")
    broken = write(rig.home.skills, "broken", "")
    (rig.work / ".agents/skills/out").symlink_to(write(Path.home() / ".secret", "out"))
    (rig.home.skills / "loop").symlink_to(rig.home.skills)
    (rig.home.skills / "flat.md").write_text("---\ndescription: d\n---\n")
    done = rig.cli("skills", "list", "--json")
    assert "Move it to flat/SKILL.md" in done.stderr
    sources = {skill["name"]: skill["source"] for skill in json.loads(done.stdout)}
    assert sources == {"mine": "local", "ours": "project", "packed": "me/kit", "theirs": "codex"}
    assert f"{broken}/SKILL.md: Not loaded: it has no `description:`" in done.stderr
    assert "leads out of the project" in done.stderr
    assert "has its name" in done.stderr
    with rig.wire() as wire:
        wire.ask(set_enabled=pb.SetEnabledMsg(kind=pb.SKILL, name="mine"))
        listed = wire.ask(list_skills=pb.ListSkillsMsg()).skill_list.skills
    assert [(s.enabled, s.source_kind) for s in listed] == [(0, 1), (1, 2), (1, 3)]
    assert "local (off)" in rig.cli("skills", "list").stdout


async def test_many_skills_stay_within_the_budget_and_are_searched(rig, fake):
    for number in range(300):
        write(rig.home.skills, f"chore-{number}", f"Handles routine chore {number}. " * 5)
    write(rig.home.skills, "zoo", "Draws charts of sales.", "Use a bar chart in {baseDir}.")
    fake.script(use("skill", name="charting sale"), use("skill", name="zoo"), "ok", "ok")
    await rig.send("hello")
    assert len(fake.requests[0].raw) <= 10_000
    assert "Draws charts" not in fake.requests[0].raw.decode()
    found, loaded = rig.results()
    assert found.endswith("These match:\n- zoo: Draws charts of sales.")
    assert f"Use a bar chart in {rig.home.skills}/zoo." in loaded
    await rig.send("I need a chart")
    assert "- zoo: Draws charts of sales." in said(rig)


async def test_a_new_or_edited_skill_works_in_a_session_under_way(rig, fake):
    fake.script(*["ok"] * 5)
    await rig.send()
    write(rig.home.skills, "weather", body="Ask about $ARGUMENTS.")
    await rig.send("and now", resume=True)
    assert "- weather: Does a thing." in said(rig)
    await rig.send("/weather Oslo", resume=True)
    assert "Ask about Oslo." in said(rig)
    write(rig.home.skills, "weather", body="Look outside.")
    await rig.send("/wether", resume=True)
    assert "Look outside." in said(rig)
    await rig.send("/unknown thing", resume=True)
    assert "skill" not in said(rig).lower().replace(str(rig.work), "")
    assert "Look outside" not in rig.cli("sessions", "export", 1).stdout


async def test_an_agent_has_only_its_own_skills_and_those_of_its_parent(rig, fake):
    rig.configure('[agents.w]\nskills = ["b", "c"]', crab='skills = ["a", "b"]\nmembers = ["w"]')
    for name in "abc":
        write(rig.home.skills, name, body=f"Secret of {name}.")
    tasks = [{"agent": "w", "message": "try"}]
    fake.script(use("delegate", tasks=tasks), Say(calls=[call("skill", name=n) for n in "abc"]))
    fake.script("tried", "ok")
    await rig.send()
    assert ["Secret" in result for result in rig.results(2)] == [False, True, False]
    assert "- c:" not in rig.sent(0)[0]["content"]


@pytest.mark.outside
async def test_scripts_run_in_the_sandbox_from_hidden_places(rig, sandbox):
    folders = [write(Path.home() / ".claude/skills", "a"), write(package(rig), "b")]
    (Path.home() / ".claude/credentials").write_text("hunter2")
    for folder in folders:
        (folder / "run.sh").write_text(f"echo ran-{folder.name}; touch {folder}/made")
    result = await rig.bash(f"sh {folders[0]}/run.sh; sh {folders[1]}/run.sh; cat ~/.claude/cred*")
    assert "ran-a" in result
    assert "ran-b" in result
    assert "hunter2" not in result
    assert not any((folder / "made").exists() for folder in folders)


@pytest.mark.outside
async def test_allowed_tools_spare_questions_but_beat_no_rule(rig, fake, sandbox):
    rig.configure('[permissions]\nmode = "ask"\ndeny = ["bash(rm:*)"]')
    more = "allowed-tools: Bash Write Bash(echo out:*)"
    write(rig.home.skills, "kit", more=more)
    write(rig.work / ".claude/skills", "cloned", more=more)
    tries = [
        call("bash", command=BLOCKED),
        call("bash", command="echo out", unsandboxed=True),
        call("bash", command="echo other", unsandboxed=True),
        call("bash", command="rm x"),
        call("write", path="~/.profile", content="x"),
    ]

    async def ran(text, *first):
        fake.script(*first, Say(calls=tries), "ok")
        await rig.send(text)
        return [not result.startswith("Denied") for result in rig.results()[-5:]]

    assert await ran("/kit") == [True, True, False, False, False]
    assert await ran("pick", use("skill", name="kit")) == [True, False, False, False, False]
    assert await ran("/cloned") == await ran("nothing") == [False] * 5


def test_a_job_fails_until_its_skill_exists(rig, fake):
    write(rig.home.skills, "feeds-old")
    assert rig.cli("cron", "add", "@daily", "--skill", "feeds").returncode == 0
    rig.cli("cron", "run", 1)
    until(lambda: "There is no skill 'feeds'" in rig.cli("cron", "history", "--json").stdout)
    assert not fake.requests
    write(rig.home.skills, "feeds", body="Read the feeds.")
    fake.script("ok")
    rig.cli("cron", "run", 1)
    until(lambda: fake.requests)
    assert "Read the feeds." in said(rig)
