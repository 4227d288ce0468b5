"""`crabtalk eval`, on sets that a user wrote."""

import json
import re
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from crabtalk.cli import main
from crabtalk.config.home import Home
from crabtalk.evaluation import runs
from tests.crabtalk.evaluation.scripts import bash, delegate, read
from tests.crabtalk.rig import is_alive, until
from tests.fakes.provider import Fail, Gate, Say

pytestmark = pytest.mark.usefixtures("sandbox")
KEY = "sk-fake-key-0123456789"
STEPS = 'steps = ["Say hello."]\n'
HELLO = STEPS + 'checks = [{ of = "answer", has = "hello" }]\n'


@pytest.fixture
def evaluate(rig, monkeypatch):
    """In this process, since a new one for each call would be most of the cost."""
    monkeypatch.setenv("CRABTALK_HOME", str(rig.home.root))
    return lambda *words: CliRunner().invoke(main, ["eval", *words], catch_exceptions=False)


def make_set(rig, **tasks):
    folder = rig.home.evals / "sets" / "mine"
    folder.mkdir(parents=True)
    for name, text in {"set": 'name = "mine"\nversion = 1', **tasks}.items():
        (folder / f"{name}.toml").write_text(text)
    return folder


def outcomes(done):
    return [result["outcome"] for result in json.loads(done.stdout)["results"]]


def test_a_run_is_scored_and_saved_and_a_provider_s_failure_is_not_the_model_s(rig, evaluate):
    make_set(rig, a=HELLO, b=HELLO, c=HELLO)
    failure = Fail(401, f"{KEY} is wrong")
    rig.fake.script("hello", "no", delegate("explore", "Look."), failure, "hello")
    done = evaluate("--set", "mine", "--json")
    run = json.loads(done.stdout)
    assert (done.exit_code, outcomes(done)) == (1, ["pass", "fail", "error"])
    assert (run["set"], run["version"], run["model"], run["pass_rate"]) == ("mine", 1, "m", 0.5)
    # A call is 110 tokens and $0.002. Each judged task made two: its reply and its title.
    assert (run["tokens_per_solved"], run["cost_per_solved_usd"]) == (440, 0.008)
    assert run["cost_usd"] > 0.008
    assert KEY not in (rig.home.evals / "runs" / "1.json").read_text()
    assert json.loads(evaluate("runs", "--json").stdout) == [run]
    shown = evaluate("show", "1").stdout
    assert re.search(r"all +1/2 +50% +440 +\$0\.0080", shown)
    assert "b: /hello/ is not in the answer" in shown


def test_the_user_s_things_stay_out_and_the_key_stays_off_the_disk(rig, evaluate, tmp_path):
    rig.configure(
        f'[[hooks]]\nevent = "turn_start"\ncommand = "echo MINE"\n[mcps.MINE]\nurl = "{rig.hub}"'
    )
    rig.home.identity.write_text("You are MINE.")
    skill = Path.home() / ".claude" / "skills" / "s" / "SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: s\ndescription: MINE\n---\nDo it.")
    command = f"touch inside {tmp_path}/outside; env; cat {rig.home.config} link"
    checks = f'{{ of = "run", command = "{command}; ls", has = "inside", lacks = "sk-fake" }}'
    make_set(rig, a=f'{STEPS}checks = [{checks}, {{ of = "file", path = "link" }}]')
    rig.fake.script(
        read(str(rig.home.identity)), bash(f"ln -s {rig.home.config} link; {command}"), "ok"
    )
    [result] = json.loads(evaluate("--set", "mine", "--model", "other", "--keep", "--json").stdout)[
        "results"
    ]
    left = b"".join(
        p.read_bytes()
        for p in Path(result["folder"]).rglob("*")
        if p.is_file() and p.name != "link"
    )
    shutil.rmtree(result["folder"])
    assert result["reason"].startswith("link is missing")
    assert not (tmp_path / "outside").exists()
    last = rig.fake.requests[-1]
    assert (last.body["model"], last.headers["authorization"]) == ("other", f"Bearer {KEY}")
    assert b"Say hello." in left
    assert not re.search(rb"MINE|sk-fake", left + last.raw)
    assert not list(rig.home.sessions.iterdir())


def test_the_cap_is_for_the_whole_run(rig, evaluate):
    make_set(rig, a=HELLO, b=HELLO, c=HELLO)
    rig.fake.script(Say("hello", output_tokens=9_900))
    done = evaluate("--set", "mine", "--max-cost", "1", "--json")
    assert (done.exit_code, outcomes(done)) == (1, ["pass", "skipped", "skipped"])
    assert len(rig.fake.requests) == 1
    assert "--max-cost" in json.loads(done.stdout)["results"][1]["reason"]

    cost = f"${json.loads(done.stdout)['cost_usd']:.4f}"
    rig.configure("[limits]\nday_usd = 0.5")
    done = evaluate("--set", "mine", "--json")
    assert (outcomes(done), len(rig.fake.requests)) == (["skipped"] * 3, 1)
    assert "the day's cap" in json.loads(done.stdout)["results"][0]["reason"]
    assert re.search(rf"eval .* {re.escape(cost)}", rig.cli("usage").stdout)


def test_a_run_gets_nothing_once_the_agents_have_spent_the_day_unless_asked(rig, evaluate):
    make_set(rig, a=HELLO)
    rig.configure("[limits]\nday_usd = 0.05")
    rig.fake.script(Say("dear", output_tokens=490), "hello")
    rig.cli("run", "hi")
    assert outcomes(evaluate("--set", "mine", "--json")) == ["skipped"]
    assert len(rig.fake.requests) == 1
    assert outcomes(evaluate("--set", "mine", "--json", "--max-cost", "1")) == ["pass"]


def test_runs_at_the_same_time_share_one_day_with_the_agents(rig):
    make_set(rig, a=HELLO)
    rig.configure("[limits]\nday_usd = 0.2")
    rig.fake.aside = lambda received: Say("hello", output_tokens=received.body["max_tokens"])
    for process in [rig.spawn("eval", "--set", "mine") for _ in range(2)]:
        process.communicate()
    spent = sum(row["cost_usd"] for row in json.loads(rig.cli("usage", "--json").stdout))
    assert spent == pytest.approx(
        sum(runs.score(runs.load(rig.home, n).results).cost_usd for n in (1, 2))
    )
    assert 0.15 < spent <= 0.2
    assert rig.run_json("word " * 4000)[1]["stop"] == "budget"


def test_a_priced_model_s_tokens_are_capped_between_tasks(rig, evaluate):
    make_set(rig, a=HELLO, b=HELLO)
    rig.fake.script("hello")
    done = evaluate("--set", "mine", "--max-tokens", "50")
    assert (done.exit_code, "b: the run reached its cap" in done.stdout) == (1, True)


def test_slips_in_a_pattern_are_named_and_a_step_may_start_with_a_path(rig, evaluate):
    task = 'steps = ["/etc/hosts: say hello"]\nchecks = [{ of = "answer", has = "%s" }]'
    folder = make_set(rig, a=task % "hello")
    assert evaluate("check", "--set", "mine").exit_code == 0
    assert f"--set {folder} --task a" in evaluate("--set", str(folder / "a.toml")).stderr
    for pattern in (r"\bhello", r"a\.b"):
        (folder / "a.toml").write_text(task % pattern)
        assert "'single" in evaluate("check", "--set", "mine").stderr


def test_three_errors_in_a_row_end_the_run(rig, evaluate):
    compacting = HELLO.replace('"Say hello."', '"Hi.", "/compact"')
    make_set(rig, a=compacting, b=HELLO + "timeout = 0.001", c=HELLO, d=HELLO)
    rig.fake.script("hello")  # The provider fails every request after that.
    assert outcomes(evaluate("--set", "mine", "--json")) == ["error"] * 3 + ["skipped"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_daemon_outlives_a_run_that_is_ended(rig, number):
    make_set(rig, a=HELLO, b=HELLO)
    rig.fake.script(read("nothing"), Say("hello", gate=(gate := Gate())))
    process = rig.spawn("eval", "--set", "mine", "--json")
    assert gate.reached.wait(60)
    [daemon] = psutil.Process(process.pid).children()
    scratch = Home(daemon.environ()["CRABTALK_HOME"])
    process.send_signal(number)
    output, _ = process.communicate(timeout=60)
    until(lambda: not is_alive(daemon.pid))
    if number == signal.SIGKILL:
        shutil.rmtree(scratch.root.parent)
        shutil.rmtree(scratch.temporary, ignore_errors=True)
    else:
        run = json.loads(output)
        assert (process.returncode, run["skipped"], scratch.root.parent.exists()) == (130, 2, False)
        assert run["cost_usd"] >= 0.002


def test_a_comparison_covers_what_both_runs_judged_and_says_what_differs(rig, evaluate):
    for version, digests, ends in (
        (1, "aaaa", ("fail", "pass", "pass", "pass")),
        (2, "aaba", ("pass", "fail", "fail", "error")),
    ):
        results = [
            runs.Result(task=name, digest=digest, outcome=outcome, cost_usd=version)
            for name, digest, outcome in zip("wxyz", digests, ends, strict=True)
        ]
        runs.save(
            rig.home,
            runs.Run(at="", crabtalk="1", model="m", set="s", version=version, results=results),
        )
    found = json.loads(evaluate("compare", "1", "2", "--json").stdout)
    assert (found["tasks"], found["gained"], found["lost"]) == (2, ["w"], ["x"])
    assert [score["cost_per_solved_usd"] for score in found["scores"]] == [2, 4]
    said = evaluate("compare", "1", "2").output
    for words in (
        "sets differ: s v1 and s v2",
        "left out: y.",
        "1 of the tasks",
        "Lost in run 2: x",
    ):
        assert words in said
    assert "no run 3" in evaluate("compare", "1", "3").stderr
    copied = (rig.home.evals / "runs" / "2.json").read_text()
    (rig.home.evals / "runs" / "3.json").write_text(copied.replace('""', '"0001-01-01T00+10"', 1))
    assert "Lost in run 3: x" in evaluate("compare", "1", "3").output
    (rig.home.evals / "runs" / "2.json").write_text('{"format": 2}')
    assert "newer crabtalk" in evaluate("show", "2").stderr


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("steps = [", "not valid TOML"),
        (HELLO + "timeuot = 5", "line 3: timeuot: unknown key. Did you mean `timeout`?"),
        (STEPS, "needs the key `checks`"),
        (HELLO.replace('"hello"', '"("'), "is no pattern"),
        (HELLO.replace("answer", "file"), "needs a `path`"),
        (HELLO.replace("Say hello.", "/compact"), "needs a message just before it"),
        (HELLO + '[files]\n"../x" = ""', "no path inside the task's folder"),
        (HELLO + '[files]\n"x" = ""\n"x/y" = ""', "both a file and a folder"),
        (HELLO + 'mode = "bypass"', "must be one of"),
        (HELLO + 'deny = ["bash(${KEY})"]', "in `deny`"),
        (HELLO.replace("has", "lacks"), "an agent that does nothing passes"),
    ],
)
def test_a_bad_task_is_named_with_its_mend(rig, evaluate, text, complaint):
    folder = make_set(rig, bad=text)
    done = evaluate("check", "--set", str(folder))
    assert done.exit_code == 2
    assert f"{folder}/bad.toml" in done.stderr
    assert complaint in done.stderr


def test_the_manual_s_task_is_a_good_one(rig, evaluate):
    manual = (Path(__file__).parents[3] / "docs" / "guides" / "eval.md").read_text()
    make_set(rig, a=re.search(r"(?s)```toml task.toml\n(.*?)```", manual)[1])
    assert "a: doing nothing fails" in evaluate("check", "--set", "mine").stdout


def test_nothing_runs_without_a_sandbox(rig, evaluate):
    rig.configure('[sandbox]\nbackend = "none"')
    done = evaluate()
    assert (done.exit_code, rig.fake.requests) == (2, [])
    assert "need the sandbox" in done.stderr
