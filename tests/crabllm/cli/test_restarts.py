"""What `crabllm` remembers across a restart, and whom it serves."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from crabllm import StorageConfig
from crabllm.cli.storage_file import located
from tests.crabllm.served import HELLO
from tests.crabllm.team import ADMIN, BIN, TOKEN
from tests.fakes.provider import Say

RELEASED = Path(__file__).parents[2] / "stored" / "0.1.0" / "gateway"
KEY = '[[keys]]\nname = "ann"\nkey = "sk-ann"\nbudget = 1\n'
RELATIVE = '[storage]\nkind = "sqlite"\npath = "crabllm.db"\n'


class Running(httpx.Client):
    """A client of a gateway that has started."""

    def ask(self, key=""):
        body = {"model": "m", "messages": HELLO, "max_tokens": 10}
        return self.post("/v1/chat/completions", json=body, headers={"x-api-key": key})

    def make_key(self):
        return self.post("/v1/admin/keys", json={"name": "made"}, headers=ADMIN).json()["key"]


@pytest.fixture
def folders(tmp_path):
    for name in ("config", "here", "there"):
        (tmp_path / name).mkdir()
    return tmp_path / "config", tmp_path / "here", tmp_path / "there"


@pytest.fixture
def running(folders, fake):
    fake.aside = lambda received: Say("ok")
    file = folders[0] / "crabllm.toml"

    @contextmanager
    def running(settings="", cwd=folders[1], host="127.0.0.1", refused=False):
        file.write_text(
            f'admin_token = "{TOKEN}"\n'
            f'providers.up = {{ base_url = "{fake.url}", models = ["m"] }}\n'
            "pricing.m = { prompt_cost_per_million = 0, completion_cost_per_million = 10000 }\n"
            + settings
        )
        command = [BIN / "crabllm", "--config", file, "--bind", f"{host}:0"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with ExitStack() as stack:
            process = stack.enter_context(subprocess.Popen(command, cwd=cwd, **pipes))
            stack.callback(process.terminate)
            if refused:
                yield process
                return
            port = process.stdout.readline().split()[3].rpartition(":")[2]
            client = stack.enter_context(Running(base_url=f"http://127.0.0.1:{port}", timeout=30))
            client.process, client.storage = process, process.stdout.readline()
            yield client

    return running


def test_a_made_key_outlasts_a_restart_with_no_storage_configured(running):
    with running() as gateway:
        assert gateway.ask().status_code == 200
        key = gateway.make_key()
    with running() as gateway:
        assert (gateway.ask(key).status_code, gateway.ask().status_code) == (200, 401)


def test_taking_the_last_key_out_of_the_config_does_not_open_the_gateway(running):
    with running(KEY):
        pass
    with running() as gateway:
        assert (gateway.ask("sk-ann").status_code, gateway.ask().status_code) == (401, 401)
        assert "open = true" in gateway.ask().json()["error"]["message"]
        assert "it has had a key" in gateway.process.stderr.readline()
    with running("open = true") as gateway:
        assert gateway.ask().status_code == 200


def test_what_a_key_has_spent_outlasts_a_restart(running):
    with running(KEY) as gateway:
        gateway.ask("sk-ann")
    with running(KEY) as gateway:
        assert gateway.get("/v1/budget", headers=ADMIN).json()[0]["spent_usd"] == 0.1


def test_beyond_loopback_nobody_is_served_without_a_key(running):
    with running(host="0.0.0.0") as gateway:
        assert (gateway.ask().status_code, gateway.get("/v1/models").status_code) == (401, 401)
        assert "it listens on 0.0.0.0" in gateway.process.stderr.readline()
        assert gateway.ask(gateway.make_key()).status_code == 200


def test_an_open_gateway_serves_anyone_but_no_web_page_and_still_knows_its_keys(running):
    with running("open = true\n" + KEY, host="0.0.0.0") as gateway:
        assert "THIS GATEWAY IS OPEN" in gateway.process.stderr.readline()
        assert [gateway.ask(key).status_code for key in ("", "unused", "sk-ann")] == [200] * 3
        used = gateway.get("/v1/usage", headers=ADMIN).json()
        assert [(row["key"], row["calls"]) for row in used] == [("", 2), ("ann", 1)]
        assert gateway.get("/v1/models", headers={"origin": "http://a.example"}).status_code == 403


@pytest.mark.parametrize("storage", ["", RELATIVE])
def test_the_database_is_the_same_from_any_folder_and_is_named_at_start(running, folders, storage):
    config, here, there = folders
    with running(storage, cwd=here) as gateway:
        assert gateway.storage.startswith(f"Storage: {config / 'crabllm.db'} (a new file")
        key = gateway.make_key()
    with running(storage, cwd=there) as gateway:
        assert gateway.storage == f"Storage: {config / 'crabllm.db'}\n"
        assert (gateway.ask(key).status_code, gateway.ask().status_code) == (200, 401)
    assert not [*here.iterdir(), *there.iterdir()]


def test_a_released_database_in_the_working_folder_is_kept_and_found_from_elsewhere(
    running, folders
):
    _, here, there = folders
    shutil.copy(RELEASED / "crabllm.db", here)
    for cwd in (here, there):
        with running(RELATIVE, cwd=cwd) as gateway:
            assert gateway.storage == f"Storage: {here / 'crabllm.db'}\n"
            assert gateway.ask((RELEASED / "team.key").read_text().strip()).status_code == 200


def test_two_databases_that_could_be_the_one_stop_the_start(running, folders):
    config, here, _ = folders
    for folder in (config, here):
        shutil.copy(RELEASED / "crabllm.db", folder)
    with running(RELATIVE, refused=True) as process:
        assert f"both {config / 'crabllm.db'} and {here / 'crabllm.db'}" in process.stderr.read()
        assert process.wait() == 2


@pytest.mark.parametrize("kind", [None, "sqlite"])
def test_the_database_goes_to_the_home_if_the_config_s_folder_is_read_only(
    folders, monkeypatch, kind
):
    config, here, _ = folders
    monkeypatch.chdir(here)
    monkeypatch.setattr(os, "access", lambda path, mode: path != config)  # No mode stops root.
    storage = located(StorageConfig(kind=kind), config / "crabllm.toml")
    assert storage.path == str(Path.home() / ".crabtalk" / "crabllm.db")


def test_crabctl_says_where_a_provider_s_key_went(running, fake):
    with running() as gateway:
        environ = os.environ | {"CRABCTL_URL": str(gateway.base_url), "CRABCTL_TOKEN": TOKEN}
        options = ["--base-url", fake.url, "--models", "n", "--api-key", "sk-upstream"]
        command = [BIN / "crabctl", "providers", "create", "second", *options]
        done = subprocess.run(command, env=environ, capture_output=True, text=True, check=True)
    assert "in the gateway's storage, as plain text" in done.stderr
