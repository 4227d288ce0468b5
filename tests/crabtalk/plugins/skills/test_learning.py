import json

import pytest

from crabtalk.plugins.skills import proposals
from tests.crabtalk.rig import title_reply
from tests.crabtalk.runtime.test_recovery import first_letter
from tests.fakes.provider import Say, use

SKILL = {"name": "release", "description": "Cut a release: tag", "instructions": "1. Tag it."}


@pytest.mark.parametrize("kind", ["long", "corrected"])
async def test_a_proposal_is_installed_only_by_its_person(rig, fake, kind):
    reviews = []

    def reviewer(received):
        if received.body["messages"][0]["content"] == proposals.INSTRUCTION:
            reviews.append(received)
            return Say(json.dumps(SKILL))
        return title_reply(received)

    fake.aside = reviewer
    fake.script("off", "off")
    await rig.send("release it")
    await rig.send("No, tag it first", resume=True)
    rig.configure(extra="[learning]\nenabled = true")
    fake.script("an ordinary turn")
    await rig.send("and now?", resume=True)
    fake.script(*(use("glob", pattern=str(n)) for n in range(9 * (kind == "long"))), "ok")
    await rig.send("go on" if kind == "long" else "No, push it too", resume=True)
    assert "`release`" in (await first_letter(rig)).text
    assert len(reviews) == 1

    assert not rig.home.skills.exists()
    assert "1. Tag it." in rig.cli("skills", "proposals").stdout
    assert rig.cli("skills", "apply", "../x").returncode == 2
    assert rig.cli("skills", "apply", "release").returncode == 0
    assert "1. Tag it." in (rig.home.skills / "release" / "SKILL.md").read_text()
    assert rig.cli("skills", "proposals", "--json").stdout == "[]\n"


def test_a_proposal_cannot_name_a_path_or_replace_a_skill(rig):
    (rig.home.skills / "release").mkdir(parents=True)
    for name in ("../../Crab", "release", "a\n"):
        assert proposals.propose(rig.home, json.dumps(SKILL | {"name": name}), 1, False) == ""
    assert not rig.home.proposals.exists()
