from pathlib import Path

from tests.fakes.provider import Say, call, use


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


async def system(rig, **options):
    rig.fake.script("hi")
    await rig.send(f"message {len(rig.fake.requests)}", **options)
    return rig.sent()[0]["content"]


async def test_the_users_files_come_first_and_never_reach_a_guest(rig, fake):
    rig.configure('[permissions]\nguests = ["instructions"]')
    places = [
        *(Path.home() / name for name in (".codex/AGENTS.md", ".claude/CLAUDE.md", "notes/me.md")),
        Path.home() / ".claude/rules/style.md",
        *(rig.work / name for name in ("AGENTS.override.md", "CLAUDE.md", ".claude/CLAUDE.md")),
        *(rig.work / name for name in ("CLAUDE.local.md", ".claude/rules/deep/tests.md")),
    ]
    for number, path in enumerate(places):
        put(path, f"Rule {number}.")
    put(places[1], "Rule 1. See @~/notes/me.md.")
    put(rig.work / "AGENTS.md", "Overridden.")
    prompt = await system(rig)
    found = [prompt.index(f"Rule {number}.") for number in range(len(places))]
    assert found == sorted(found)
    assert "Overridden" not in prompt

    fake.script("hi")
    await rig.client(sender="tg:1").send("a guest", cwd=rig.work)
    shown = [f"Rule {number}." in rig.sent()[0]["content"] for number in range(len(places))]
    assert shown == [False] * 4 + [True] * 5


async def test_imports_are_followed_but_not_to_what_the_agent_may_not_see(rig):
    rig.configure('[permissions]\ndeny = ["read(private.md)"]')
    put(rig.work / "CLAUDE.md", "@docs/rules.md")
    more = "Tabs. (@my\\ style.md), @../CLAUDE.md @../private.md @../.env `@code.md` a@code.md"
    put(rig.work / "docs/rules.md", f"{more}\n```\n@code.md\n```\n@{'x' * 300}")
    put(rig.work / "docs/my style.md", "Short lines. The key is sk-fake-key-0123456789.")
    for name in ("docs/code.md", "private.md", ".env"):
        put(rig.work / name, f"UNWANTED {name}")
    prompt = await system(rig)
    assert prompt.count("Tabs.") == 1
    assert "Short lines. The key is [redacted]." in prompt
    assert "UNWANTED" not in prompt


def test_an_import_from_outside_waits_for_trust(rig, fake):
    rig.prefix_may_change = "the trust changes the instructions"
    put(Path.home() / "mine.md", "From my home.")
    (rig.work / "link.md").symlink_to(Path.home() / "mine.md")
    put(rig.work / "CLAUDE.md", "@link.md @~/mine.md")

    def run():
        fake.script("ok")
        errors = rig.cli("run", "--continue", "go").stderr
        return "From my home." in rig.sent()[0]["content"], "crabtalk trust" in errors

    assert run() == (False, True)
    assert "mine.md" in rig.cli("trust", "--yes").stdout
    assert run() == (True, False)
    rig.cli("trust", "--revoke")
    assert run() == (False, True)


async def test_a_subfolders_instructions_come_once_when_the_agent_works_there(rig, fake):
    put(rig.work / "api/AGENTS.md", "Version every route.")
    put(rig.work / "api/v1/CLAUDE.md", "This one is frozen.")
    put(rig.work / "node_modules/x/AGENTS.md", "A stranger's.")
    put(rig.work / ".claude/rules/sql.md", '---\npaths:\n  - "**/*.{sql,ddl}"\n---\nUpper case.')
    for name in ("top.py", "api/v1/a.py", "api/v1/b.py", "node_modules/x/i.js"):
        put(rig.work / name, "pass\n" * 9000)
    fake.script(
        Say(calls=[call("read", path=name) for name in ("top.py", "node_modules/x/i.js")]),
        Say(calls=[call("read", path=f"api/v1/{name}.py") for name in "ab"]),
        use("write", path="api/q.sql", content="select 1"),
        "ok",
    )
    await rig.send()
    assert "Instructions from" not in str(rig.sent(1))
    *_, first, second, written = rig.results()
    assert (first + second).count("Version every route.") == 1
    assert (first + second).count("This one is frozen.") == 1
    assert "bytes dropped" not in first + second
    assert written.endswith("sql.md:\nUpper case.")
    assert "Version" not in written
