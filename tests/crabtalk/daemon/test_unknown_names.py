from crabtalk.protocol import pb

SOUND = """
[agents.scribe]
model = "other"
skills = ["review"]
mcps = ["files"]
[mcps.files]
command = "true"
[permissions]
deny = ["Bash(rm:*)", "sandboxed(make:*)", "files__delete", "web_*", "schedule"]
[[hooks]]
event = "after_tool"
match = "edit|write"
command = "true"
[channels.telegram]
routes = { "1" = "scribe" }
[[gateway.keys]]
name = "app"
key = "sk-for-an-app"
providers = ["fake", "f*"]
"""
TYPOS = {
    '"other"': ('"othre"', "other"),
    '["review"]': ('["reveiw"]', "review"),
    '["files"]': ('["file"]', "files"),
    "Bash(": ("bahs(", "bash"),
    "edit|": ("Edit|", "edit"),
    '"scribe"': ('"scrib"', "scribe"),
    '"fake"': ('"fakke"', "fake"),
}


async def test_a_name_that_leads_nowhere_is_told_once_in_the_owners_next_turn(rig, fake):
    (skill := rig.home.skills / "review").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: review\ndescription: Reviews\n---\nReview it.")
    text = SOUND
    rig.configure(text)
    assert not (await rig.client().start()).warnings
    for right, (wrong, _) in TYPOS.items():
        text = text.replace(right, wrong)
    rig.configure(text)
    fake.script("ok", "ok", "ok")

    async def notices(sender):
        stream = await rig.client(sender=sender).stream("hi", cwd=rig.work)
        return [event.text async for event in stream if isinstance(event, pb.NoticeEvent)]

    assert await notices("guest") == []
    told = await notices("user")
    assert sorted(warning.split("`")[-2] for warning in told) == sorted(
        meant for _, meant in TYPOS.values()
    )
    assert await notices("user") == []
    assert (await rig.client().start()).warnings == told
