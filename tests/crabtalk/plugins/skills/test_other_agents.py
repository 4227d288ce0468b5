"""Skills and commands as Claude Code and Codex document them."""

from pathlib import Path

import pytest

from crabtalk.plugins.skills.arguments import RUN_FIRST, filled_in
from crabtalk.plugins.skills.file import read_skill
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
        ("", "Now: !`git status`", "", f"{RUN_FIRST}\n\nNow: !`git status`"),
    ],
)
def test_placeholders(tmp_path, front, body, typed, filled):
    skill = read_skill(write(tmp_path, "s", body=body, more=front) / "SKILL.md")
    assert filled_in(skill, typed, {"CLAUDE_SKILL_DIR": "/here"}) == filled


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
