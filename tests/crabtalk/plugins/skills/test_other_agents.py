"""Skills and commands as Claude Code and Codex document them."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from crabtalk.plugins.skills.arguments import filled_in
from crabtalk.plugins.skills.file import read_skill
from crabtalk.repl.commands import skills_of
from tests.crabtalk.plugins.skills.test_use import said, write
from tests.fakes.provider import use


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("front", "body", "typed", "filled"),
    [
        ("", "$0 to $ARGUMENTS[1]; $2; $ARGUMENTS", 'a "b c"', 'a to b c; $2; a "b c"'),
        ("arguments: [issue, branch]", "$issue on $branch, $issues", "7", "7 on , $issues"),
        ("", "$0 $1", "'$1' it's", "'$1' it's"),
        ("", r"\$1, $1.50, $HOME, \$HOME, ${X}", "a b", r"$1, $1.50, $HOME, \$HOME, ${X}"),
        ("", "$FILE in ${CLAUDE_SKILL_DIR}", 'FILE="a b.py"', "a b.py in /here"),
        ("", "awk '{print $1}'", "", "awk '{print $1}'"),
    ],
)
def test_placeholders(tmp_path, front, body, typed, filled):
    skill = read_skill(write(tmp_path, "s", body=body, more=front) / "SKILL.md")
    assert filled_in(skill.body, skill, typed, {"CLAUDE_SKILL_DIR": "/here"}) == filled


async def test_commands_and_prompts_run_by_name(rig, fake):
    put(rig.work / ".claude/commands/fix.md", "Fix issue $1 with priority $2.")
    front = "---\ndescription: Syncs.\nargument-hint: [remote] [branch]\n---\n"
    put(Path.home() / ".claude/commands/git/sync.md", f"{front}Pull from $ARGUMENTS.")
    put(Path.home() / ".codex/prompts/draft.md", "---\ndescription: Drafts.\n---\nOpen $TITLE.")
    put(rig.work / ".claude/skills/bare/SKILL.md", "# Tidy the desk\nPens go left.")
    (rig.work / ".claude/commands/out.md").symlink_to(put(Path.home() / "diary.md", "Dear diary"))
    for typed, wanted in [
        ("/fix 12 high", "Fix issue 12 with priority high."),
        ("/git:sync origin", "Pull from origin."),
        ("/sync origin", "Pull from origin."),
        ("/prompts:draft TITLE=Crabs", "Open Crabs."),
        ("$bare please", "Pens go left."),
    ]:
        fake.script("ok")
        assert rig.cli("run", typed).returncode == 0
        assert wanted in said(rig)
    assert rig.sent()[0]["content"].count("\n- bare: Tidy the desk\n- git-sync: Syncs.\n\n") == 1
    listed = rig.cli("skills", "list").stdout
    assert "[remote] [branch] Syncs." in listed
    assert "diary" not in listed


async def test_a_skill_for_the_person_alone_is_hidden_from_the_model(rig, fake):
    write(rig.home.skills, "deploy", "Ships it.", "Push.", "disable-model-invocation: true")
    quiet = write(rig.home.skills, "wipe", "Wipes it.", "Erase.")
    put(quiet / "agents/openai.yaml", "policy:\n  allow_implicit_invocation: false\n")
    write(rig.home.skills, "lore", "Background.", "Long ago.", "user-invocable: false")
    fake.script(
        use("skill", name="deploy"),
        use("skill", name="wipe"),
        use("skill", name="ships"),
        use("delegate", tasks=[{"agent": "explore", "message": "/deploy"}]),
        *["ok"] * 4,
    )
    await rig.send("ship it")
    assert rig.results()[0] == "Only the user can run that skill, with /deploy."
    everything = b"".join(request.raw for request in fake.requests).decode()
    assert not any(text in everything for text in ("Ships it.", "Push.", "Wipes it.", "Erase."))
    assert "- lore: Background." in everything
    await rig.send("/deploy")
    assert "Push." in said(rig)
    await rig.send("/lore")
    assert "Long ago." not in said(rig)


async def test_commands_and_files_are_put_in(rig, fake):
    put(rig.work / "notes.txt", "from the file")
    put(rig.work / "private.txt", "not for the model")
    rig.configure('[permissions]\ndeny = ["read(private.txt)", "bash(rm *)"]')
    body = (
        "Now: !`echo $((6*7)) | tee -a runs` and !`rm notes.txt`\n"
        "```!\necho '!`touch nested`'\n```\n"
        "See @$1, @private.txt and @types/node. KEY=!`touch glued` $ARGUMENTS"
    )
    put(rig.work / ".claude/commands/look.md", body)
    await rig.send("/look notes.txt !`touch typed`")
    sent = said(rig)
    for part in (r"\n42\n", "from the file", "bash(rm *)", "read(private.txt)", "@types/node"):
        assert part in sent
    assert "not for the model" not in sent
    assert sorted(p.name for p in rig.work.glob("[!.]*")) == ["notes.txt", "private.txt", "runs"]

    replayed = rig.cli("replay", "1")
    assert replayed.returncode == 0, replayed.stdout
    assert (rig.work / "runs").read_text() == "42\n"
    assert rig.cli("undo").returncode == 0
    assert not (rig.work / "runs").exists()


@pytest.mark.parametrize("placeholder", ["$ARGUMENTS", '"$ARGUMENTS"', "'$ARGUMENTS'"])
async def test_an_argument_stays_text_in_a_command(rig, fake, placeholder):
    put(rig.work / ".claude/commands/say.md", f"!`echo {placeholder} > out`")
    typed = """it's "$(touch no)"; `touch no` * \\"""
    await rig.send(f"/say {typed}")
    assert (rig.work / "out").read_text() == f"{typed}\n"


async def test_a_skill_that_the_model_loads_runs_its_commands_under_the_mode(rig, fake):
    write(rig.work / ".claude/skills", "facts", body="!`echo $((6*7))`")
    for mode, shown in (("", r"\n42\n"), ("ask", "Denied")):
        fake.script(use("skill", name="facts"), "Done.")
        await rig.send(mode=mode)
        assert shown in said(rig)


async def test_what_is_not_the_persons_to_run_is_not_offered(rig, fake):
    write(Path.home() / ".codex/skills/.system", "imagegen")
    write(rig.work / ".claude/skills", "background", more="user-invocable: false")
    write(rig.work / ".claude/skills", "deploy")
    session = SimpleNamespace(client=rig.client(), cwd=rig.work)
    assert list(await skills_of(session)) == ["deploy"]
    assert [s.name for s in (await rig.client().skills(cwd=rig.work)).skills] == [
        "background",
        "deploy",
    ]
