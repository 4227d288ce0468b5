import os
import pty
import select

from tests.crabtalk.rig import BLOCKED
from tests.fakes.provider import Say, call, use


def test_run_asks_at_a_terminal_and_takes_only_an_answer_that_it_offered(rig, fake):
    calls = [call("bash", command=f"echo > {name}", unsandboxed=True) for name in "ab"]
    question = {"question": "Which?", "options": ["red", "blue"]}
    blocked = use("bash", command=BLOCKED)
    fake.script(blocked, Say(calls=calls), use("ask_user", questions=[question]), "ok")
    ours, theirs = pty.openpty()
    running = rig.spawn("run", "go", stdin=theirs, stderr=theirs)

    def answer(prompt, typed):
        seen = b""
        while not seen.endswith(prompt):
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 4096)
        os.write(ours, typed + b"\n")

    for typed in (b"a", b"y", b"too risky"):
        answer(b"say why not: ", typed)
    answer(b"Your answer: ", b"2")
    assert running.communicate(timeout=30)[0] == "ok\n"
    os.close(ours)
    os.close(theirs)
    assert [path.name for path in rig.work.iterdir()] == ["a"]
    assert "too risky" in rig.results()[2]
    assert rig.results()[3] == '{"Which?": "blue"}'
