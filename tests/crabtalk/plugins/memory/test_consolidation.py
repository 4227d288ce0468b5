import json

import pytest


@pytest.fixture
def entries(rig):
    rig.configure(extra="[learning]\nenabled = true")
    rig.prefix_may_change = "these calls are no conversation"
    folder = rig.home.root / "memory" / "entries"
    folder.mkdir(parents=True)
    for name in ("cat", "city", "coffee", "drink"):
        (folder / f"{name}.md").write_text(f"---\nname: {name}\n---\n\nA fact about {name}.\n")
    (folder / "web.md").write_text("---\nname: web\nuntrusted: true\n---\n\nFrom a page.\n")
    return lambda: {path.stem: path.read_text() for path in folder.iterdir()}


async def test_a_pass_merges_keeps_the_earlier_versions_and_says_so(rig, fake, entries):
    merged = {"name": "coffee", "description": "Drinks", "content": "Facts about coffee and drink."}
    rewrite = {"save": [merged], "remove": ["drink"], "why": "They were one fact."}
    fake.script(f"```json\n{json.dumps(rewrite)}\n```")
    run = await rig.client().cron.run("learning")
    assert (run.outcome, run.cost_usd) == ("done", pytest.approx(0.002))
    assert "From a page" not in fake.requests[0].raw.decode()
    assert set(entries()) == {"cat", "city", "coffee", "web"}
    diary = (rig.home.root / "LEARNING.md").read_text()
    assert "They were one fact.\n- Rewrote coffee\n- Removed drink" in diary

    assert (await rig.client().cron.run("learning")).cost_usd == 0
    for name in ("coffee", "drink"):
        assert (await rig.client().memory.restore(name)).content == f"A fact about {name}."


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        ({"remove": ["cat", "city"]}, "loses 2 of 4"),
        ({"remove": ["cat"], "save": [{"name": "city", "content": "."}]}, "loses 2 of 4"),
        ({"save": [{"name": "web", "content": "Now trusted."}]}, "not the entry"),
        ("I would rather not.", "did not answer in JSON"),
    ],
)
async def test_a_harmful_rewrite_changes_nothing(rig, fake, entries, answer, why):
    before = entries()
    fake.script(json.dumps(answer))
    assert "rejected: 1" in (await rig.client().cron.run("learning")).detail
    assert entries() == before
    assert why in (rig.home.root / "LEARNING.md").read_text()


async def test_a_pinned_entry_is_left_alone(rig, fake, entries):
    await rig.client().memory.pin("cat")
    before = entries()
    fake.script(json.dumps({"save": [{"name": "cat", "content": "A fact about a dog."}]}))
    await rig.client().cron.run("learning")
    assert entries() == before and "about cat" not in fake.requests[0].raw.decode()
