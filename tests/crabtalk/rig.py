"""A home, a working folder and a real daemon, in front of the fake provider."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec.json import encode

from crabtalk import Client
from crabtalk.config.home import Home
from crabtalk.config.schema import Engines
from crabtalk.protocol import frame, pb
from crabtalk.runtime.titles import INSTRUCTION
from crabtalk.services.control import stop
from crabtalk.services.launch import is_claimed
from crabtalk.services.service import Service
from tests.fakes.provider import Say, use
from tests.fakes.provider.script import without_marks

CRABTALK = str(Path(sys.executable).with_name("crabtalk"))
BLOCKED = "touch /usr/blocked"
"""A command that the sandbox stops. After it, one that wants to leave the sandbox asks at once."""
NOWHERE = "http://127.0.0.1:1"
CONFIG = """\
[system.crab]
model = "m"
{crab}
[system.memory]
{memory}

[provider.fake]
kind = "{kind}"
base_url = "{url}"
api_key = "sk-fake-key-0123456789"
models = ["m", "other"]
{window}

[web]
engines = {{ {engines} }}
{web}

[hub]
url = "{hub}"

[pricing.m]
prompt_cost_per_million = 10
completion_cost_per_million = 100
{extra}
"""


def until(condition, seconds=30):
    """Wait for something outside this process to become true, and return it."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def title_reply(received):
    return Say("A Fine Title") if INSTRUCTION.encode() in received.raw else None


class Rig:
    def __init__(self, home, work, fake):
        self.home, self.work, self.fake = Home(home), work, fake
        self.prefix_may_change = ""
        """A test that expects a request not to extend the one before says why here."""
        self.engines = dict.fromkeys(Engines.__struct_fields__, NOWHERE) | {"searxng": ""}
        self.web, self.hub = "", NOWHERE
        """With `engines`, these take effect at the next `configure`."""
        self.forks = None
        fake.aside = title_reply
        self.home.create()
        self.configure()

    def configure(
        self, extra="", crab="", kind="openai", window=100_000, memory='embedding = "off"'
    ):
        window = f"context_window = {window}" if window else ""
        text = CONFIG.format(
            url=self.fake.url,
            extra=extra,
            crab=crab,
            kind=kind,
            window=window,
            memory=memory,
            web=self.web,
            hub=self.hub,
            engines=", ".join(f'{name} = "{url}"' for name, url in self.engines.items()),
        )
        self.home.config.write_text(text)

    def client(self, **options):
        return Client(self.home.root, **options)

    async def send(self, text="go", **options):
        return await self.client().send(text, **{"cwd": self.work, **options})

    async def stream(self, text="go", **options):
        return await self.client().stream(text, **{"cwd": self.work, **options})

    def environ(self, more):
        return {**os.environ, "CRABTALK_HOME": str(self.home.root), **(more or {})}

    def spawn(self, *arguments, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {**pipes, "cwd": self.work, "text": True, **options}
        return subprocess.Popen([CRABTALK, *map(str, arguments)], env=self.environ(env), **options)

    def cli(self, *arguments, input=None, env=None, cwd=None, **options):
        environ, cwd = self.environ(env), cwd or self.work
        if self.forks and self.forks.suits(environ) and not options:
            command = [CRABTALK, *map(str, arguments)]
            status, output, errors = self.forks.communicate(command, environ, cwd, input)
        else:
            piped = {} if input is None else {"stdin": subprocess.PIPE}
            process = self.spawn(*arguments, env=env, cwd=cwd, **piped, **options)
            output, errors = process.communicate(input, timeout=90)
            status = process.returncode
        assert "Traceback" not in errors, errors
        return subprocess.CompletedProcess(arguments, status, output, errors)

    def run_json(self, *arguments, **options):
        done = self.cli("run", "--format", "json", *arguments, **options)
        return done.returncode, json.loads(done.stdout)

    def wire(self):
        """A bare connection, such as a client of the original makes."""
        return Wire(socket.AF_UNIX, str(self.home.socket))

    def pid(self):
        with self.wire() as wire:
            if not (reply := wire.ask(hello=pb.Hello())):
                raise ConnectionResetError("the daemon is stopping")
            return reply.daemon_info.pid

    def kill_daemon(self):
        def is_replaced():  # As a channel sees to, perhaps between two looks at the lock.
            with suppress(OSError):
                return self.pid() != killed

        os.kill(killed := self.pid(), signal.SIGKILL)
        until(lambda: not is_claimed(self.home) or is_replaced())

    def sent(self, index=-1):
        """The messages of one request to the provider."""
        return self.fake.requests[index].body["messages"]

    def results(self, index=-1):
        return [m["content"] for m in self.sent(index) if m["role"] == "tool"]

    def records(self):
        files = until(lambda: list(self.home.sessions.glob("*.jsonl")))
        with suppress(FileNotFoundError):  # Unless it has just been renamed for its title.
            return [json.loads(line) for line in files[0].read_text().split("\n") if line]
        return self.records()

    async def bash(self, command, mode="", **arguments):
        """What the model is told after it has run one command."""
        self.fake.script(use("bash", command=command, **arguments), "ok")
        self.end = await self.send(mode=mode, resume=True)
        return self.results()[-1]

    def close(self):
        for record in self.home.services.glob("*.json"):
            stop(Service(self.home, record.stem))
        if is_claimed(self.home):
            with suppress(OSError):
                self.kill_daemon()
        shutil.rmtree(self.home.temporary, ignore_errors=True)


class Wire(socket.socket):
    def __init__(self, family, address):
        super().__init__(family)
        self.settimeout(30)
        self.connect(address)

    def tell(self, **request):
        self.sendall(frame(pb.ClientMessage(**request)))

    def read(self):
        """None once the daemon has closed the connection."""
        size = self._exactly(4)
        return size and pb.ServerMessage.FromString(self._exactly(int.from_bytes(size, "big")))

    def ask(self, **request):
        self.tell(**request)
        return self.read()

    def _exactly(self, count):
        data = b""
        while len(data) < count:
            if not (piece := self.recv(count - len(data))):
                return None
            data += piece
        return data


def prompt_of(received):
    """A request as the sequence that a provider's cache sees."""
    is_marked = re.search(b'"cache(_control|Point)"', received.raw)
    body = without_marks(received.body) if is_marked else received.body
    sequence = [encode(body.get("tools")), encode(body.get("system"))]
    for message in body["messages"]:
        blocks = message["content"] if "system" in body else [message]
        sequence += [encode([message["role"], block]) for block in blocks]
    return sequence


def assert_each_request_extends_the_last(requests):
    """Requests that open with the same user message are one conversation."""
    latest = {}
    for received in requests:
        prompt = prompt_of(received)
        opening = tuple(part for part in prompt if part.startswith(b'["user"'))
        key = opening[: 2 if "system" in received.body else 1]
        if len(received.body["messages"]) > (1 if "system" in received.body else 2):
            earlier = latest.get(key, [])
            assert prompt[: len(earlier)] == earlier, "a request does not extend the one before"
        latest[key] = prompt
