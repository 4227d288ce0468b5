import json

import pytest

from crabtalk.runtime.answer_check import VERDICT
from tests.crabtalk.rig import title_reply
from tests.fakes.provider import use

SCHEMA = {"type": "object", "properties": {"port": {"type": "integer"}}, "required": ["port"]}


def judge_says(fake, *verdicts):
    asked, left = [], list(verdicts)

    def aside(received):
        if b"You judge whether" not in received.raw:
            return title_reply(received)
        asked.append(received)
        return left.pop(0) if len(left) > 1 else left[0]

    fake.aside = aside
    return asked


def test_a_goal_keeps_the_agent_working_until_it_is_met(rig, fake):
    asked = judge_says(fake, "NOT MET: there is no file yet.", "**MET** It exists.")
    fake.script("I will do it.", use("write", path="f", content=""), "Done.")
    code, outcome = rig.run_json("/goal a file f exists")
    assert (code, outcome["content"], outcome["steps"]) == (0, "Done.", 3)
    assert outcome["cost_usd"] == pytest.approx(5 * 0.002)
    assert b"there is no file yet" in fake.requests[1].raw
    assert b"Goal: a file f exists" in asked[1].raw
    assert b"Created f" in asked[1].raw


@pytest.mark.parametrize(
    ("verdict", "code", "words"),
    [
        ("IMPOSSIBLE: no such API.", 1, "no such API"),
        ("Hmm.", 1, "no verdict"),
        ("Not met", 3, "4 steps"),
    ],
)
def test_a_goal_that_is_not_met_is_never_a_success(rig, fake, verdict, code, words):
    rig.configure(crab="max_iterations = 4")
    judge_says(fake, verdict)
    fake.script(*["All done!"] * 9)
    done = rig.cli("run", "/goal fly")
    assert done.returncode == code
    assert words in done.stderr


def test_a_schema_gets_json_that_validates(rig, fake):
    (rig.work / "s.json").write_text(json.dumps(SCHEMA))
    fake.script('{"port": "80"}', 'Here:\n```json\n{"port": 80}\n```')
    done = rig.cli("run", "--schema", "s.json", "Which port?")
    assert (done.returncode, json.loads(done.stdout)) == (0, {"port": 80})
    assert b"required" in json.dumps(rig.sent(0)[-1]).encode()
    assert "$.port: '80' is not of type 'integer'" in rig.sent()[-1]["content"]


def test_an_answer_that_never_validates_is_an_error(rig, fake):
    (rig.work / "s.json").write_text(json.dumps(SCHEMA))
    fake.script("eighty", '{"port": NaN}', "{}")
    done = rig.cli("run", "--schema", "s.json", "Which port?")
    assert (done.returncode, done.stdout) == (1, "")


@pytest.mark.parametrize("text", ["{oops", "[]", '{"type": "thing"}'])
def test_a_bad_schema_is_refused_before_any_call(rig, fake, text):
    (rig.work / "s.json").write_text(text)
    assert (rig.cli("run", "--schema", "s.json", "go").returncode, fake.requests) == (2, [])


def test_a_schemas_references_are_never_fetched(rig, fake):
    (rig.work / "s.json").write_text(json.dumps({"$ref": f"{fake.url}/schema"}))
    fake.script("{}")
    assert "Put that part in the file" in rig.cli("run", "--schema", "s.json", "go").stderr


@pytest.mark.parametrize(
    ("verdict", "met"),
    [
        ("MET", True),
        ("Verdict: **met**. Nothing is not met.", True),
        ("The goal has been met.", True),
        ("NOT_MET", False),
        ("The goal has not been met.", False),
        ("It isn't met.", False),
        ("Not fully met: one test fails.", False),
        ("Only partly met.", False),
    ],
)
def test_only_a_plain_yes_counts_as_met(verdict, met):
    found = VERDICT.search(verdict)
    assert bool(found and found["met"]) == met
