import json
import os

import pytest

from crabtalk.config.load import load_config

TOKEN = "ghp_0123456789abcdefTOKEN"
KEYCHAIN = """
import json, pathlib
from keyring.backend import KeyringBackend

FILE = pathlib.Path(__file__).with_name("entries.json")

class Keychain(KeyringBackend):
    priority = 1

    def get_password(self, service, name):
        return json.loads(FILE.read_text()).get(name)

    def set_password(self, service, name, secret):
        FILE.write_text(json.dumps(json.loads(FILE.read_text()) | {name: secret}))

    def delete_password(self, service, name):
        FILE.write_text(json.dumps({k: v for k, v in json.loads(FILE.read_text()).items() if k != name}))
"""  # noqa: E501


@pytest.fixture
def keychain(tmp_path, monkeypatch):
    (tmp_path / "test_keychain.py").write_text(KEYCHAIN)
    (tmp_path / "entries.json").write_text("{}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "test_keychain.Keychain")
    return tmp_path / "entries.json"


@pytest.mark.cold
def test_a_token_goes_to_the_keychain_and_is_replaced_and_removed(rig, keychain):
    def stored():
        return list(json.loads(keychain.read_text()).values())

    assert "in the keychain" in rig.cli("connect", "github", input="an-old-token\n").stdout
    done = rig.cli("connect", "github", input=f"\ufeff {TOKEN}\r\n")
    assert stored() == [TOKEN]
    assert TOKEN not in done.stdout + rig.home.config.read_text()
    assert json.loads(rig.cli("connect", "--list", "--json").stdout) == [
        {
            "name": "github",
            "hosts": ["api.github.com", "github.com", "uploads.github.com"],
            "env": ["GH_TOKEN", "GITHUB_TOKEN"],
            "ready": True,
        }
    ]

    wrong = rig.cli("connect", "x", "--host", "https://x.test/", "--env", "X", input="abc\n")
    assert (wrong.returncode, stored()) == (2, [TOKEN])
    assert "no URL" in wrong.stderr

    assert rig.cli("connect", "--remove", "github").returncode == 0
    assert (stored(), rig.cli("connect", "--list", "--json").stdout) == ([], "[]\n")


def test_without_a_keychain_it_goes_to_the_private_file(rig):
    options = ("--host", "api.example.test", "--env", "ID_KEY", "--env", "ID_SECRET")
    done = rig.cli("connect", "mine", *options, input=f"one-{TOKEN}\n{TOKEN}\n")
    assert "keys.toml" in done.stdout
    assert rig.home.keys.stat().st_mode & 0o077 == 0
    assert TOKEN not in rig.home.config.read_text() + rig.cli("connect", "--list").stdout
    table = load_config(rig.home, os.environ).file.connections["mine"]
    assert table.env == {"ID_KEY": f"one-{TOKEN}", "ID_SECRET": TOKEN}
    rig.cli("connect", "--remove", "mine")
    assert TOKEN not in rig.home.keys.read_text()


@pytest.mark.parametrize(
    ("arguments", "typed", "said"),
    [
        ([], "", "Give one of"),
        (["unknown"], TOKEN, "--host api.example.com"),
        (["github"], "\n", "No token was given"),
        (["github"], "tökén", "ASCII"),
        (["any", "--host", "*", "--env", "A"], TOKEN, "a host of that service"),
        (["any", "--host", "a.test", "--env", "A=b"], TOKEN, "named as a variable"),
        (["any", "--host", "a.test", "--env", "PATH"], TOKEN, "needed by every command"),
        (["--remove", "github"], "", "There is no connection"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(rig, arguments, typed, said):
    before = rig.home.config.read_text()
    done = rig.cli("connect", *arguments, input=typed)
    assert (done.returncode, rig.home.config.read_text()) == (2, before)
    assert said in done.stderr


def test_a_connection_without_its_secret_is_reported(rig):
    rig.configure(extra='[connections.a]\nhosts = ["a.test"]\nenv = { A_KEY = "${UNSET}" }')
    assert "no token" in rig.cli("connect", "--list").stdout
    assert "The connection a is off" in rig.cli("--start").stderr
