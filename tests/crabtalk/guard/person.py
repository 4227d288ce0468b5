"""Somebody who works with the agent in a project, in a real sandbox, and answers questions."""

import subprocess
from pathlib import Path

from crabtalk.protocol import pb
from tests.fakes.provider import Say, call


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


class Person:
    def __init__(self, rig, backend):
        self.rig, self.backend, self.home = rig, backend, Path.home()
        self.asked = []
        rig.work = self.home / "code" / "project"
        rig.work.mkdir(parents=True)
        write(self.home / ".gitconfig", "[user]\nname = Ann\nemail = ann@example.org\n")
        self.configure()

    def configure(self, more=""):
        """`more` goes on from the `[sandbox]` table."""
        self.rig.configure(extra=f'[sandbox]\nbackend = "{self.backend}"\n{more}')

    async def run(self, *commands, answers=None, new=False, **options):
        """The results of one turn's commands. Without `answers`, nobody is there to ask."""
        calls = [call("bash", command=c) if isinstance(c, str) else c for c in commands]
        self.rig.fake.script(Say(calls=calls), "ok")
        text = f"Task {len(self.rig.fake.requests)}"
        stream = await self.rig.stream(
            text, resume=not new, attended=answers is not None, **options
        )
        self.session, waiting = stream.session, list(answers or ())
        async for event in stream:
            if isinstance(event, pb.AskUserEvent):
                self.asked.append(event.approval)
                assert waiting, f"one question too many: {event.approval}"
                await self.rig.client().approve(self.session, event.id, *waiting.pop(0).split(":"))
        results = self.rig.results()[-len(calls) :]
        assert (stream.end.stop, waiting) == ("done", []), results
        self.denied = [(denial.tool, denial.target) for denial in stream.end.denied]
        return results

    def sh(self, script):
        """The person's own shell, outside the sandbox."""
        done = subprocess.run(["bash", "-ec", script], cwd=self.rig.work, capture_output=True)
        assert not done.returncode, done.stderr
        return done.stdout.decode()

    def make_repository(self):
        self.sh("git init -qb main; echo one > f; git add f; git commit -qm First")

    def context(self):
        """What the model was last told with a message."""
        return str([m["content"] for m in self.rig.sent() if m["role"] == "user"][-1])
