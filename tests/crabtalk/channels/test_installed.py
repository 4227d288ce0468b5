"""A channel that another package adds, used through the real commands."""

import shutil
import tomllib
from pathlib import Path

import pytest

from tests.crabtalk.rig import until

pytestmark = pytest.mark.cold
PACKAGE = Path(__file__).parents[2] / "fakes/channels/package"
TOKEN = "folder-token-0123456789"


@pytest.fixture
def env(tmp_path):
    """With the package on the path, laid out as an installer leaves it."""
    site = tmp_path / "site"
    shutil.copytree(PACKAGE / "crabtalk_folderchat", site / "crabtalk_folderchat")
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    entries = project["entry-points"]["crabtalk.channels"]
    info = site / "crabtalk_folderchat-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 1.0")
    lines = [f"{name} = {target}" for name, target in entries.items()]
    (info / "entry_points.txt").write_text("\n".join(["[crabtalk.channels]", *lines]))
    return {"PYTHONPATH": str(site)}


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "chat"
    (folder / "in").mkdir(parents=True)
    (folder / "token").write_text(TOKEN)
    return folder


def table(folder, more=f'token = "{TOKEN}"'):
    return f'[channels.folderchat]\nfolder = "{folder}"\nmerge_seconds = 0\n{more}\n'


def say(folder, name, text):
    (folder / "draft").write_text(text)
    (folder / "draft").rename(folder / "in" / f"{name}.txt")


def sees(folder, chat, words):
    until(lambda: any(words in file.read_text() for file in folder.glob(f"out/{chat}/*")))


def test_it_is_started_paired_talked_to_delivered_to_and_stopped(rig, fake, env, folder):
    rig.configure(table(folder))
    started = rig.cli("folderchat", "start", env=env)
    assert started.returncode == 0, started.stderr
    code = started.stdout.splitlines()[0].split()[-1]
    say(folder, "ada.1", code)
    sees(folder, "ada", "you are the owner")

    fake.script("Hello Ada", "The job's result")
    say(folder, "ada.2", "hello")
    sees(folder, "ada", "Hello Ada")
    say(folder, "ada.3", "/usage")
    sees(folder, "ada", "This session")
    say(folder, "eve.1", "let me in")
    sees(folder, "eve", "not authorized")

    job = ("0 9 * * *", "--prompt", "report", "--deliver", "folderchat:ada")
    added = rig.cli("cron", "add", *job, env=env)
    assert (added.returncode, added.stderr) == (0, "")
    rig.cli("cron", "run", 1, env=env)
    sees(folder, "ada", "The job's result")

    assert "folderchat is running" in rig.cli("doctor", env=env).stdout
    assert "Stopped folderchat" in rig.cli("folderchat", "stop", env=env).stdout
    assert "folderchat" not in rig.cli("ps", env=env).stdout


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ("", "folderchat has no token"),
        ('token = "wrong"', "The token is wrong"),
        ('tokn = "x"', "channels.folderchat.tokn: unknown key. Did you mean `token`?"),
    ],
)
def test_its_settings_are_checked(rig, env, folder, more, complaint):
    rig.configure(table(folder, more))
    done = rig.cli("folderchat", "run", env=env)
    assert done.returncode == 2
    assert complaint in done.stderr


def test_it_asks_for_its_token_when_it_has_no_table_yet(rig, env):
    assert "folderchat has no token" in rig.cli("folderchat", "start", env=env).stderr


def test_one_that_fails_to_load_is_reported_and_skipped(rig, fake, env):
    rig.configure('[channels.brokenchat]\nroom = "hall"')
    fake.script("Still here")
    done = rig.cli("run", "hello", env=env)
    assert done.stdout == "Still here\n"
    assert "[channels.brokenchat] is skipped" in done.stderr
    refused = rig.cli("brokenchat", "start", env=env)
    assert refused.returncode == 2
    assert "ModuleNotFoundError" in refused.stderr
    assert "crabtalk-folderchat" in refused.stderr
    assert rig.cli("brokenchat", "stop", env=env).returncode == 0


def test_a_table_for_no_installed_channel_is_still_an_error(rig, env):
    rig.configure("[channels.telegran]")
    assert "Did you mean `telegram`?" in rig.cli("run", "hello", env=env).stderr
