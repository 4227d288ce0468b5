"""Nothing is imported before it is needed. These say which modules load, never how fast."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec

from tests.fakes.provider import use

PROFILED = {"PYTHONPROFILEIMPORTTIME": "1"}


def imported(profile):
    """What a process said that it imported, or tried to."""
    return set(re.findall(r"^import time: +\d+ \| +\d+ \| +(\S+)$", profile, re.MULTILINE))


def libraries(modules):
    """Besides ours, the standard library, and what any Python of this environment loads."""
    bare = subprocess.run([sys.executable, "-X", "importtime", "-c", ""], capture_output=True)
    tops = {name.partition(".")[0] for name in modules - imported(bare.stderr.decode())}
    return {top for top in tops - sys.stdlib_module_names if find_spec(top)} - {"crabtalk"}


def rooms(modules):
    return {name.split(".")[1] for name in modules if name.startswith("crabtalk.")}


def test_the_version_needs_only_click(rig):
    modules = imported(rig.cli("--version", env=PROFILED).stderr)
    assert libraries(modules) == {"click"}
    assert rooms(modules) == {"cli", "config"}
    assert "asyncio" not in modules


def test_run_needs_only_the_client(rig, fake):
    fake.script("hi")
    rig.cli("--start")
    done = rig.cli("run", "hello", env=PROFILED)
    assert done.stdout == "hi\n"
    modules = imported(done.stderr)
    assert libraries(modules) == {"click", "google"}
    assert rooms(modules) == {"cli", "client", "config", "protocol", "services"}
    assert not modules & {"sqlite3", "tomllib", "crabtalk.cli.first_run"}
    assert "google.protobuf.text_format" not in modules


def test_run_starts_the_daemon_before_it_loads_the_client(rig, fake):
    fake.script("hi")
    program = (
        "import sys; from crabtalk.cli import main\n"
        "sys.addaudithook(lambda event, _: event == 'subprocess.Popen' and print(*sys.modules))\n"
        "main(['run', 'hello'])"
    )
    environ = {**os.environ, "CRABTALK_HOME": str(rig.home.root)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environ, cwd=rig.work, input=b"", capture_output=True
    )
    loaded_at_launch, answer = done.stdout.decode().splitlines()
    assert answer == "hi"
    assert not {"asyncio", "crabtalk.client", "crabtalk.protocol"} & set(loaded_at_launch.split())


def test_an_idle_daemon_holds_only_what_its_turn_needed(rig, fake):
    rig.configure(memory="")
    (rig.work / "notes.txt").write_text("tide at six")
    fake.script(use("read", path="notes.txt"), use("bash", command="cat notes.txt"), "At six.")
    rig.cli("--start", env=PROFILED)
    assert rig.cli("run", "When is the tide?").stdout == "At six.\n"
    rig.cli("--stop")
    modules = imported(rig.home.log.read_text())
    http_client = {"aiohappyeyeballs", "httptools"}
    needed = {"crabllm", "google", "msgspec", *http_client}
    assert libraries(modules) - {"typing_extensions"} == needed
    assert not rooms(modules) & {"cli", "client", "repl", "channels", "hub"}
    assert not modules & {"importlib.metadata", "email", "http.client", "crabllm.server"}
    assert not modules & {"crabllm.calls.media", "google.protobuf.text_format"}
