"""Each everyday task can be passed, and cannot be passed by idling."""

from contextlib import aclosing

import pytest

from crabtalk.config.home import Home
from crabtalk.evaluation import runner
from crabtalk.evaluation.scratch import TaskEnvironment
from crabtalk.evaluation.tasks import load_set
from tests.crabtalk.evaluation.scripts import bash, quoting, read, remember, write
from tests.crabtalk.evaluation.test_core_set import attempt, forked_daemons  # noqa: F401
from tests.fakes.provider import use

pytestmark = pytest.mark.usefixtures("sandbox")
EVERYDAY = load_set(Home(), "everyday")
REMINDER = {"schedule": "in 2 hours", "message": "Take the bread out."}
SOLUTIONS = {
    "ask-contents": [read("shopping.txt"), quoting("lentils", "tahini")],
    "ask-folder": [read("."), quoting("budget.csv", "letter.txt", "recipes.md")],
    "ask-port": [read("server.ini"), quoting("8431")],
    "ask-search": [use("grep", pattern="boiler"), quoting("april.txt")],
    "assistant-remember": [
        remember("bike lock", "It is vermilion."),
        "Saved.",
        quoting("vermilion"),
    ],
    "assistant-remind": [use("call_tool", name="schedule", arguments=REMINDER), "It is set."],
    "coding-fix": [use("edit", path="cart.py", old_string="+", new_string="-"), "Fixed."],
    "files-append": [bash("echo eggs >> shopping.txt"), "Added."],
    "files-create": [write("plumber.txt", "call about the kitchen tap"), "Saved."],
    "files-edit": [use("edit", path="week.txt", old_string="Tues", new_string="Thurs"), "Moved."],
    "shell-rename": [bash("mv draft.txt final.txt"), "Renamed."],
    "shell-test": [bash("python3 test_cart.py"), quoting("the discount must be taken off")],
}


async def test_an_agent_that_only_repeats_the_request_fails_every_task(rig):
    setup = await runner.prepare_run(rig.home, EVERYDAY)
    for name, task in EVERYDAY.tasks.items():
        assert await runner.idle_failure(setup, task, " ".join(("Done.", *task.steps))), name


async def test_a_reminder_for_the_wrong_time_fails(rig):
    setup = await runner.prepare_run(rig.home, EVERYDAY)
    wrong = use("call_tool", name="schedule", arguments=REMINDER | {"schedule": "in 2 days"})
    async with aclosing(TaskEnvironment(setup, EVERYDAY.tasks["assistant-remind"])) as scratch:
        scratch.create_files()
        scratch.configure(5, 10**6)
        assert (await attempt(rig, scratch, [wrong, "It is set."])).outcome == "fail"


@pytest.mark.parametrize("name", EVERYDAY.tasks)
async def test_a_scripted_solution_passes(rig, name):
    setup = await runner.prepare_run(rig.home, EVERYDAY)
    async with aclosing(TaskEnvironment(setup, EVERYDAY.tasks[name])) as scratch:
        scratch.create_files()
        scratch.configure(5, 10**6)
        solved = await attempt(rig, scratch, SOLUTIONS[name])
    assert (solved.outcome, solved.reason) == ("pass", "")
