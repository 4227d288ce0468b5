"""What can be checked on Linux of the code for macOS and for Ubuntu's AppArmor."""

import os
import re
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from crabtalk.cli.doctor import checks
from crabtalk.config.home import Home
from crabtalk.config.schema import SandboxSettings
from crabtalk.guard.boundary import draw
from crabtalk.guard.sandbox import seatbelt
from crabtalk.guard.sandbox.backends import Backend
from crabtalk.guard.sandbox.inside import libproc
from tests.crabtalk.rig import is_alive

WITHOUT_A_LISTING = """
import subprocess
from crabtalk.guard.sandbox.inside import keeper, processes

def fail():
    raise OSError("the processes cannot be listed")

processes._list_processes = fail
keeper.adopt_orphans()
script = "trap '' TERM; sleep 60 & echo $$ $!; wait"
shell = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, process_group=0)
print(shell.stdout.readline().decode())
keeper.end_descendants(shell.pid)
"""


def test_a_command_is_stopped_though_no_process_can_be_listed():
    pids = subprocess.check_output([sys.executable, "-c", WITHOUT_A_LISTING]).split()
    assert [is_alive(int(pid)) for pid in pids] == [False, False]


class FakeLibproc:
    """Answers as `<sys/proc_info.h>` lays things out. A process with no row is out of reach."""

    def __init__(self, pids, rows):
        self.pids, self.rows = pids, rows

    def proc_listallpids(self, buffer, size):
        buffer[: len(self.pids)] = self.pids
        return len(self.pids)

    def proc_pidinfo(self, pid, flavor, argument, buffer, size):
        if pid not in self.rows:
            return 0
        answers = {
            13: struct.pack("4I16s8I", pid, *self.rows[pid], b"sh", *[0] * 8),
            4: struct.pack("6Q12i", 1 << 40, 4096, *[0] * 16),
        }
        buffer.raw = answers[flavor]
        return len(answers[flavor])


def test_libproc_lists_the_living_and_a_refusal_is_no_empty_list(monkeypatch):
    me = os.getpid()
    library = FakeLibproc([1, me, 7, 8], {me: (1, me, 2), 7: (me, 7, 3), 8: (7, 7, 5)})
    monkeypatch.setattr(libproc, "_library", lambda: library)
    assert libproc.list_processes() == [(me, 1, me), (7, me, 7)]
    assert (libproc.resident_bytes(7), libproc.resident_bytes(1)) == (4096, 0)
    library.pids = []
    with pytest.raises(OSError, match="cannot be listed"):
        libproc.list_processes()


def test_the_profile_opens_the_certificate_checker_and_local_ports_only_with_hosts(tmp_path):
    def profile(*hosts):
        rules = seatbelt.network_rules(SimpleNamespace(hosts=hosts))
        return seatbelt.profile(draw(Home(), 1, tmp_path, [], {}), rules)

    assert "com.apple.trustd.agent" not in profile()
    assert "com.apple.trustd.agent" in profile("pypi.org")
    opened = re.findall(
        r'remote ip "(.+?)"', profile("localhost:5432", "db.test:5433", "localhost")
    )
    assert opened == ["localhost:PROXY_PORT", "localhost:5432"]


def test_the_profile_opens_only_the_sandboxs_own_terminals(tmp_path):
    rules = seatbelt.profile(draw(Home(), 1, tmp_path, [], {}), ()).splitlines()
    assert all(rule.count("(") == rule.count(")") for rule in rules)
    after_denial = rules[rules.index('(deny file-write* (subpath "/dev"))') :]
    assert '(allow file-read* file-write* file-ioctl (literal "/dev/ptmx"))' in after_denial
    (terminals,) = [rule for rule in rules if "/dev/ttys" in rule]
    assert terminals in after_denial
    assert "require-all" in terminals and '(extension "com.apple.sandbox.pty")' in terminals


@pytest.mark.parametrize(
    ("arguments", "start", "is_folder"),
    [
        ([], "tmp dir/tmp.", False),
        (["-d"], "tmp dir/tmp.", True),
        (["-dt", "my build"], "tmp dir/my build.", True),
        (["-q", "here.XXXXXX"], "here.", False),
    ],
)
def test_mktemp_is_always_given_a_template(tmp_path, arguments, start, is_folder):
    (tmp_path / "tmp dir").mkdir()
    wrapper = seatbelt.write_wrappers(tmp_path / "bin") / "mktemp"
    # Not exported, so that the real mktemp cannot see it, just as that of macOS ignores it.
    command = ["bash", "-c", 'TMPDIR="$PWD/tmp dir/"; . "$0" "$@"', wrapper, *arguments]
    made = tmp_path / subprocess.check_output(command, cwd=tmp_path, env={}, text=True).strip()
    assert str(made).startswith(f"{tmp_path}/{start}")
    assert (made.exists(), made.is_dir()) == (True, is_folder)


@pytest.mark.parametrize(("setting", "is_named"), [("1\n", True), ("0\n", False), (None, False)])
async def test_doctor_names_apparmor_when_it_blocks_bubblewrap(
    tmp_path, monkeypatch, setting, is_named
):
    async def choose(wanted):
        return Backend("landlock", passed_over={"bubblewrap": "loopback: Failed RTM_NEWADDR"})

    if setting:
        (tmp_path / "setting").write_text(setting)
    monkeypatch.setattr(checks, "APPARMOR_RESTRICTION", tmp_path / "setting")
    monkeypatch.setattr(checks, "choose", choose)
    monkeypatch.setattr(checks, "system_program", lambda name: str(Path("/usr/bin", name)))
    said = " ".join([text async for _, _, text in checks.sandbox(Home(), SandboxSettings())])
    assert ("apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict" in said) == is_named
