import json
import os
import pty
import shutil
import signal
import zipfile
from pathlib import Path

import pytest

from crabtalk.config.load import load_config
from crabtalk.config.packages import checkout_of
from crabtalk.guard.sandbox.placeholders import Placeholders
from crabtalk.protocol import pb
from tests.crabtalk.rig import NOWHERE, until
from tests.fakes.provider import use


def left(rig):
    return [*rig.home.packages.glob("*"), *rig.home.checkouts.glob("*")]


def installed(rig):
    [package] = load_config(rig.home, {}).packages
    return package


def pull(rig, *options, **more):
    return rig.cli("pull", "sea/tides", "--yes", *options, **more)


def test_it_shows_all_that_would_run_and_asks(rig, publish, source):
    source.commit({"quiet/skill.md": "---\ndescription: d\n---\n"})
    commit = source.commit({"go.sh": "echo \x1b[8mhidden", "setup.md": "Ask about the moon."})
    publish(
        'setup = { script = "go.sh", prompt = "setup.md" }\n'
        '[mcps.t]\ncommand = "npx"\nargs = ["-y", "a b"]\nenv = { K = "${MY_KEY}" }'
    )
    unasked = rig.cli("hub", "install", "sea/tides")
    assert (unasked.returncode, "--yes" in unasked.stderr) == (2, True)
    for shown in (commit, "skills/tides", "pilot", "npx -y 'a b'", "${MY_KEY}", "the moon"):
        assert shown in unasked.stdout
    assert "Skill: quiet/skill.md" in unasked.stdout
    assert "| echo \\x1b[8mhidden" in unasked.stdout
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    assert rig.cli("pull", "sea/tides", stdin=theirs).returncode == 1
    os.close(ours), os.close(theirs)
    assert left(rig) == []


def test_the_commit_is_pinned_and_a_failed_update_keeps_it(rig, publish, source):
    newer = source.commit({"new": ""})
    publish(f'commit = "{source.head}"')
    assert pull(rig).returncode == 0
    assert not (installed(rig).checkout / "new").exists()
    publish('branch = "absent"')
    assert "is installed" in pull(rig).stdout
    assert pull(rig, "--force").returncode == 1
    assert installed(rig).manifest.package.commit == source.head
    assert installed(rig).prompts
    publish()
    pull(rig, "--force")
    assert json.loads(rig.cli("hub", "list", "--json").stdout)[0]["commit"] == newer
    assert len(list(rig.home.checkouts.iterdir())) == 1


def test_a_setup_script_writes_only_in_its_own_folder(rig, publish, sandbox, source):
    targets = [Path.home() / "x", rig.home.root / "x", rig.work / "x", source.path / "x"]
    tries = "".join(f"touch {path}; " for path in (*targets, "../../x"))
    publish(f'setup.script = "{tries}echo got:$MY_API_KEY | tee made"')
    done = pull(rig, env={"MY_API_KEY": "sk-0123456789"})
    assert (done.returncode, "got:\n" in done.stderr) == (0, True)
    assert (installed(rig).checkout / "made").exists()
    assert not any(path.exists() for path in (*targets, rig.home.checkouts / "x"))
    assert "NO SANDBOX" in pull(rig, "--force", "--unsandboxed").stdout
    assert targets[0].exists()


def test_a_setup_script_leaves_a_running_sandboxs_placeholder(rig, publish, sandbox):
    publish('setup.script = "true"')
    with Placeholders(rig.home.run / "placeholders").held(rig.work):
        assert pull(rig).returncode == 0
        assert (rig.work / "commondir").exists()


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('setup.script = "touch half; exit 3"', "exit code 3"),
        ('setup.script = "cd ..; rm -r source; ln -s /usr source"', "removed its own source"),
        ('setup.prompt = "../../../../hub/outside.md"', "no file inside"),
        ('folder = "../../sessions"', "`folder`"),
        ('branch = "--upload-pack=false"', "not a branch"),
        ('[commands."../x"]\npackage = "x"', "a command's name"),
    ],
    ids=range(6),
)
def test_a_failed_install_leaves_nothing(rig, publish, sandbox, text, why):
    (rig.hub / "outside.md").write_text("Not the package's.")
    publish(text)
    done = pull(rig)
    assert (done.returncode != 0, why in done.stderr) == (True, True), done.stderr
    assert left(rig) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_install_that_is_ended_is_not_in_force_and_is_swept(rig, publish, sandbox, number):
    publish('setup.script = "touch begun; sleep 60"')
    pulling = rig.spawn("pull", "sea/tides", "--yes")
    until(lambda: list(rig.home.checkouts.glob("*/source/begun")))
    assert "Another package" in pull(rig).stderr
    pulling.send_signal(number)
    pulling.communicate()
    assert load_config(rig.home, {}).packages == ()
    if number == signal.SIGKILL:
        rig.cli("pull", "sea/tides")
    assert left(rig) == []


def test_a_setup_prompt_is_a_turn_and_its_failure_undoes_the_install(rig, fake, publish):
    publish('setup.prompt = "Write the port down."')
    fake.script(use("write", path="port", content="Hull"), "Noted.")
    assert "Noted." in pull(rig).stderr
    assert (installed(rig).checkout / "port").read_text() == "Hull"
    rig.cli("rm", "sea/tides")
    rig.configure(crab="max_iterations = 1")
    rig.prefix_may_change = "the same prompt opens two sessions"
    fake.script(use("read", path="absent"), "Out of steps.")
    assert "max_iterations" in pull(rig).stderr
    assert left(rig) == []


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_setup_prompt_is_read_as_its_author_saved_it(rig, fake, publish, source, encoding):
    (source.path / "setup.md").write_text("Ask Herr Müller about the café.", encoding)
    source.commit({})
    publish('setup.prompt = "setup.md"')
    fake.script("Noted.")
    pull(rig)
    assert "Herr Müller about the café" in str(rig.sent())


def test_commands_come_from_pip_or_cargo(rig, publish, source, sandbox, tmp_path, monkeypatch):
    with zipfile.ZipFile(source.path / "tide-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tide.py", "def main(): print('high')")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: tide\nVersion: 1",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
            "entry_points.txt": "[console_scripts]\ncrabtalk-tide = tide:main",
            "RECORD": "",
        }.items():
            wheel.writestr(f"tide-1.dist-info/{name}", text)
    source.commit({"pip.conf": "[global]\nno-index = true"})
    (cargo := Path.home() / "bin" / "cargo").parent.mkdir()
    cargo.write_text('#!/bin/sh\ncp /bin/echo "$4/bin/$2"')
    cargo.chmod(0o755)
    monkeypatch.setenv("PATH", f"{cargo.parent}:{os.environ['PATH']}")
    publish(
        '[commands.tide]\npackage = "./tide-1-py3-none-any.whl"\n'
        '[commands.say]\ncrate = "crabtalk-say"'
    )
    done = pull(rig, env={"PIP_CONFIG_FILE": "pip.conf"})
    assert done.returncode == 0, done.stderr
    assert (rig.cli("tide").stdout, rig.cli("say", "low").stdout) == ("high\n", "low\n")
    rig.cli("rm", "sea/tides")
    assert (rig.cli("tide").returncode, left(rig)) == (2, [])


def test_search_and_wrong_names(rig, publish):
    publish('keywords = ["moon"]')
    publish("oops", "sea/broken")
    found = json.loads(rig.cli("hub", "search", "MOON", "tide", "--json").stdout)
    assert [(each["name"], each["installed"]) for each in found] == [("sea/tides", False)]
    assert "Did you mean `sea/tides`" in rig.cli("pull", "sea/tide").stderr
    assert rig.cli("rm", "../config").returncode == 2
    assert rig.home.config.exists()
    shutil.rmtree(rig.hub)
    offline = rig.cli("hub", "search", "moon")
    assert ("sea/tides" in offline.stdout, "last time" in offline.stderr) == (True, True)
    rig.hub = NOWHERE
    rig.configure()
    assert rig.cli("hub", "search").returncode == 1


def test_rm_prunes_the_originals_checkout_once_nothing_shares_it(rig):
    (checkout := checkout_of(rig.home, "https://example.test/r")).mkdir(parents=True)
    (rig.home.packages / "old").mkdir(parents=True)
    for name in "ab":
        manifest = '[package]\nname = "p"\nrepository = "https://example.test/r"'
        (rig.home.packages / "old" / f"{name}.toml").write_text(manifest)
    rig.cli("rm", "old/a")
    assert checkout.exists()
    rig.cli("rm", "old/b")
    assert left(rig) == []


def test_the_protocol_previews_installs_lists_and_removes(rig, publish, source, sandbox):
    publish('setup.script = "echo hello"')
    rig.cli("--start")
    with rig.wire() as wire:

        def events(**request):
            seen = [wire.ask(**request).hub_event]
            while not seen[-1].HasField("done"):
                seen.append(wire.read().hub_event)
            return seen

        def install(**fields):
            return events(install_package=pb.InstallPackageMsg(package="sea/tides", **fields))

        shown, done = install(preview=True)
        assert ("| echo hello" in shown.step.message, left(rig)) == (True, [])
        commit = source.commit({"changed": ""})
        assert "has changed" in install(plan=done.done.plan)[-1].done.error
        assert "hello\n" in [event.setup_output.content for event in install()]
        [package] = wire.ask(list_packages=pb.ListPackagesMsg()).package_list.packages
        assert (package.name, package.commit) == ("sea/tides", commit)
        [found] = wire.ask(search_hub=pb.SearchHubMsg(query="tide")).hub_package_list.packages
        assert (found.installed, found.skill_count) == (True, 1)
        removal = pb.UninstallPackageMsg(package="sea/tides")
        assert events(uninstall_package=removal)[-1].done.error == ""
        assert "not installed" in events(uninstall_package=removal)[-1].done.error
    assert left(rig) == []
