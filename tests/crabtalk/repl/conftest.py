import os
import shlex
import subprocess
import tempfile

import pytest

from tests.crabtalk.rig import CRABTALK, until
from tests.outside import program


class Terminal:
    """The real command in a tmux server of its own."""

    def __init__(self, rig, socket):
        self._rig = rig
        self._command = [program("tmux"), "-u", "-f", os.devnull, "-S", socket]
        self._opened = 0

    def tmux(self, *arguments, **options):
        command = [*self._command, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=True, **options)
        return done.stdout

    def open(self, *arguments, columns=80, rows=24, until_shown="$0.", **environ):
        self._opened += 1
        environ |= {"CRABTALK_HOME": self._rig.home.root, "LANG": "C.UTF-8", "SHELL": "/bin/sh"}
        line = shlex.join(["env", *(f"{k}={v}" for k, v in environ.items()), CRABTALK, *arguments])
        script = f'trap : INT; {line}; echo "exited with $?"; exec cat'
        place = ("-s", f"w{self._opened}", "-c", self._rig.work, "-x", columns, "-y", rows)
        self.tmux("new-session", "-d", *place, "sh", "-c", script)
        self.wait(until_shown)

    def press(self, *keys):
        self.tmux("send-keys", "-t", f"w{self._opened}:", *keys)

    def type(self, text):
        self.press("-l", "--", text)

    def send(self, text):
        self.type(f"{text}\r")

    def paste(self, text):
        self.tmux("load-buffer", "-", input=text)
        self.tmux("paste-buffer", "-p", "-t", f"w{self._opened}:")

    def text(self, *options):
        """The screen and all that has scrolled off it."""
        return self.tmux("capture-pane", "-p", "-S", "-", "-t", f"w{self._opened}:", *options)

    def wait(self, wanted, gone=False):
        try:
            until(lambda: (wanted in " ".join(self.text().split())) != gone)
        except AssertionError:
            pytest.fail(f"{wanted!r} never {'went' if gone else 'came'}:\n{self.text()}")
        return self.text()

    def close(self):
        if self._opened:
            shown = self.text()
            self.tmux("kill-server")
            assert "Traceback" not in shown, shown


@pytest.fixture
def terminal(rig):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # A socket's path must be short.
        terminal = Terminal(rig, f"{folder}/tmux")
        yield terminal
        terminal.close()
