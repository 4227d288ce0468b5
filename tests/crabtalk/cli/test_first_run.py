import json
import os
import pty
import select
import signal
import subprocess
import tomllib

import pytest

from crabllm import extras
from crabllm.providers.local.install import RELEASE
from crabllm.providers.local.models import KNOWN
from crabllm.providers.ollama import host_url
from crabtalk.cli.common import CliError
from crabtalk.cli.first_run import local
from tests.crabllm.providers.local import stand_in
from tests.crabllm.providers.local.hub import Hub, gguf, publish_safetensors
from tests.crabtalk.rig import until
from tests.fakes.provider import Fail, Handler, Raw

KEY = "sk-ant-not-a-real-key"
SMALLEST = KNOWN["qwen3.5-2b"]
WEIGHTS = gguf(weights=bytes(2_000_000))


@pytest.fixture
def rig(rig):
    rig.home.config.unlink()
    return rig


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path, fake):
    """Everything that a first run may reach for is on loopback."""
    program = tmp_path / "llama-server"
    program.write_bytes(stand_in.script())
    program.chmod(0o755)
    monkeypatch.setenv("LLAMA_SERVER", str(program))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", fake.url)
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("GITHUB_API_URL", hub.url)
        yield hub


@pytest.fixture
def published(hub):
    hub.add(SMALLEST.repository, SMALLEST.file, WEIGHTS)
    return hub


def at_terminal(rig, dialogue, *arguments, env=None):
    """Answer each question as it appears. Gives the exit code, standard output and the screen."""
    ours, theirs = pty.openpty()
    process = rig.spawn(
        "run", *arguments, "hi", env=env, stdin=theirs, stderr=theirs, start_new_session=True
    )
    screen, seen = "", 0

    def look():
        nonlocal screen
        while select.select([ours], [], [], 0)[0]:
            screen += os.read(ours, 65536).decode(errors="replace")
        return screen[seen:]

    try:
        for question, answer in dialogue:
            until(lambda question=question: question in look())
            seen = len(screen)
            os.write(ours, f"{answer}\n".encode())
        until(lambda: (look(), process.poll())[1] is not None)
        look()
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    assert "Traceback" not in screen
    return process.returncode, process.communicate()[0], screen


def providers(rig):
    return tomllib.loads(rig.home.config.read_text())["provider"]


def models(rig):
    paths = (rig.home.root / "models").iterdir()
    return sorted(path.name for path in paths if path.suffix != ".starts")


def test_with_nobody_to_ask_it_names_the_mend_and_downloads_nothing(rig, published):
    done = rig.cli("run", "hi")
    assert (done.returncode, done.stdout) == (2, "")
    assert all(way in done.stderr for way in ("ANTHROPIC_API_KEY", "Ollama", "--yes"))
    assert not published.ranges


def test_a_key_exported_after_that_reaches_the_running_daemon_unsaved(rig, fake):
    assert rig.cli("run", "hi").returncode == 2
    fake.script("Hello.")
    done = rig.cli("run", "--yes", "hi", env={"ANTHROPIC_API_KEY": KEY})
    assert (done.returncode, done.stdout) == (0, "Hello.\n")
    assert fake.requests[0].headers["x-api-key"] == KEY
    files = [path for path in rig.home.root.rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


def test_a_key_is_saved_privately_when_the_person_agrees(rig, fake):
    fake.script("Hello.", "Again.")
    status, answer, _ = at_terminal(rig, [("[Y/n]", "y")], env={"ANTHROPIC_API_KEY": KEY})
    assert (status, answer) == (0, "Hello.\n")
    assert rig.home.keys.stat().st_mode & 0o777 == 0o600
    assert KEY not in rig.home.config.read_text()
    rig.kill_daemon()
    assert rig.cli("run", "once more").stdout == "Again.\n"
    assert fake.requests[1].headers["x-api-key"] == KEY


def test_yes_does_not_answer_for_the_key_and_a_refusal_is_remembered(rig, fake):
    fake.script("Hello.", "Again.")
    env = {"ANTHROPIC_API_KEY": KEY}
    dialogue = [("[Y/n]", "maybe"), ("[Y/n]", "n")]
    assert at_terminal(rig, dialogue, "--yes", env=env)[:2] == (0, "Hello.\n")
    assert at_terminal(rig, [], env=env)[:2] == (0, "Again.\n")
    assert not rig.home.keys.exists()


def test_a_refused_default_is_replaced_from_the_services_own_list(rig, fake):
    rig.prefix_may_change = "a list is asked for"
    listed = ("claude-opus-6", "claude-sonnet-6", "an-embedder")
    fake.routes["/models"] = Raw.json({"data": [{"id": name} for name in listed]})
    fake.script(Fail(404, "model: claude-sonnet-5-5"), "Hi.", "Hello.")
    dialogue = [("Choose 1-2", "1"), ("Choose 1-", "1"), ("Paste", KEY), ("Choose 1-3", "2")]
    assert at_terminal(rig, dialogue)[:2] == (0, "Hello.\n")
    assert providers(rig)["anthropic"]["models"] == ["claude-opus-6", "claude-*", "anthropic/*"]
    assert fake.requests[-1].body["model"] == "claude-opus-6"


def test_a_pasted_key_is_hidden_and_checked_before_it_is_saved(rig, fake):
    fake.script(Fail(401, "invalid x-api-key"), "Hi.", "Hello.")
    dialogue = [("Choose 1-2", "7"), ("Choose 1-2", "1"), ("Choose 1-", "1")]
    dialogue += [("Paste", "two words"), ("Paste", "sk-mistyped"), ("Paste", f" {KEY} ")]
    status, answer, screen = at_terminal(rig, dialogue)
    assert (status, answer) == (0, "Hello.\n")
    assert "refused that key" in screen
    assert "first run" in [row["job"] for row in json.loads(rig.cli("usage", "--json").stdout)]
    assert KEY not in screen
    assert tomllib.loads(rig.home.keys.read_text())["provider"]["anthropic"]["api_key"] == KEY


@pytest.mark.parametrize(
    ("setting", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        (":1234", "http://127.0.0.1:1234"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("box.example", "http://box.example:11434"),
        (' "box.example:1234" ', "http://box.example:1234"),
        ("box.example:66000", "http://box.example:11434"),
        ("http://box.example", "http://box.example:80"),
        ("https://box.example/ollama/", "https://box.example:443/ollama"),
        ("::1", "http://[::1]:11434"),
        ("[::]", "http://[::1]:11434"),
        ("[::1]:1234", "http://[::1]:1234"),
        ("ollama.com", "https://ollama.com:443"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(setting, url):
    assert host_url(setting) == url


@pytest.fixture
def ollama(fake, monkeypatch):
    """Its models by name, each with its size and capabilities."""
    pulled, loaded = {}, []

    class Ollama(Handler):
        def do_GET(self):
            names = loaded if self.path == "/api/ps" else pulled
            listed = [{"name": name, "size": pulled[name][0]} for name in names]
            for entry in listed:
                entry |= {"context_length": 8192} if names is loaded else {}
                entry |= {"remote_host": "https://cloud"} if "cloud" in entry["name"] else {}
            self.answer({"models": listed})

        def do_POST(self):
            if self.path == "/api/chat" or not self.path.startswith("/api/"):
                return super().do_POST()
            model = json.loads(self.rfile.read(int(self.headers["content-length"])))["model"]
            if self.path == "/api/generate":
                loaded.append(model)
            return self.answer({"capabilities": pulled[model][1]})

        def answer(self, value):
            body = json.dumps(value).encode()
            self.begin(200, "application/json", {"content-length": len(body)})
            self.wfile.write(body)

    fake.RequestHandlerClass = Ollama
    monkeypatch.setenv("OLLAMA_HOST", f":{fake.server_port}")
    pulled["embedder:latest"] = (900, ["embedding", "tools"])
    pulled["chatty:latest"] = (800, ["completion"])
    pulled["large:cloud"] = (700, ["completion", "tools"])
    return pulled


def test_ollamas_largest_tool_calling_model_that_fits_is_used(rig, fake, ollama):
    for name, size in (("tiny:1b", 100), ("good:8b", 600), ("vast:999b", 10**15)):
        ollama[name] = (size, ["completion", "tools"])
    fake.script("Hello.")
    status, outcome = rig.run_json("hi")
    assert (status, outcome["model"], outcome["provider"]) == (0, "good:8b", "ollama")
    assert providers(rig) == {"ollama": {"base_url": fake.url, "models": ["good:8b"]}}


def test_an_ollama_without_a_fitting_model_is_passed_over(rig, ollama):
    done = rig.cli("run", "hi")
    assert done.returncode == 2
    assert "no model that can call tools. `ollama pull" in done.stderr


def test_a_key_comes_before_ollama(rig, fake, ollama):
    ollama["good:8b"] = (600, ["completion", "tools"])
    fake.script("Hello.")
    assert rig.run_json("hi", env={"ANTHROPIC_API_KEY": KEY})[1]["provider"] == "anthropic"


def test_yes_fetches_the_server_and_a_model_and_answers(rig, published, monkeypatch):
    published.release(RELEASE, stand_in.script())
    monkeypatch.delenv("LLAMA_SERVER")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    done = rig.cli("run", "--yes", "hi")
    assert done.returncode == 0, done.stderr
    assert str(rig.home.root / "models" / "qwen3.5-2b.gguf") in json.loads(done.stdout)["arguments"]
    assert "(2 MB)" in done.stderr
    assert "Downloading qwen3.5-2b: 100%" in done.stderr
    assert "weak" not in done.stderr
    assert rig.cli("run", "hi").stderr == ""


def test_it_steps_down_to_smollm_and_says_that_it_is_weak(rig, hub):
    publish_safetensors(hub)
    done = rig.cli("run", "--yes", "hi")
    assert done.returncode == 0, done.stderr
    assert "This is a weak model" in done.stderr
    assert "For a better one" in done.stderr
    assert "--chat-template-file" in json.loads(done.stdout)["arguments"]
    assert models(rig) == ["smollm2-1.7b.gguf"]


def test_the_command_that_installs_the_converter_ends_its_line(rig, hub, monkeypatch):
    publish_safetensors(hub)
    monkeypatch.setattr(extras, "is_installed", lambda _: False)
    with pytest.raises(CliError) as caught:
        local.provider(rig.home, "smollm2-1.7b", yes=True)
    assert str(caught.value).endswith(f"Run: {extras.install_command('local')}")


def test_a_server_named_after_the_daemon_started_is_found(rig, published, monkeypatch):
    program = os.environ["LLAMA_SERVER"]
    monkeypatch.delenv("LLAMA_SERVER")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert rig.cli("--start").returncode == 0
    assert "pid" in rig.cli("run", "--yes", "hi", env={"LLAMA_SERVER": program}).stdout


def test_the_person_sees_the_size_and_may_decline(rig, published):
    status, _, screen = at_terminal(rig, [("Choose", "2"), ("Go ahead?", "n")])
    assert (status, published.ranges) == (2, [])
    assert "(2 MB)" in screen
    assert at_terminal(rig, [("Choose", "2"), ("Go ahead?", "")])[0] == 0


def test_ctrl_c_in_a_download_is_clean_and_the_next_run_resumes(rig, published):
    published.stall_at = 1_000_100
    process = rig.spawn("run", "--yes", "hi")
    next(line for line in process.stderr if "50%" in line)
    process.send_signal(signal.SIGINT)
    assert process.stderr.read().strip() == "Stopped. Run the same command to go on from here."
    assert process.wait() == 130
    assert not rig.home.config.exists()
    assert rig.cli("run", "--yes", "hi").returncode == 0
    assert published.ranges[1] >= 1_000_000
    assert (rig.home.root / "models" / "qwen3.5-2b.gguf").read_bytes() == WEIGHTS


def test_two_first_runs_at_once_share_one_download_and_one_server(rig, published):
    published.stall_at = 1000
    first = rig.spawn("run", "--yes", "hi", stderr=subprocess.DEVNULL)
    assert published.stalled.wait(60)
    second = rig.spawn("run", "--yes", "hi")
    next(line for line in second.stderr if "Waiting" in line)
    published.go_on.set()
    assert len({json.loads(run.communicate()[0])["pid"] for run in (first, second)}) == 1
    assert (published.ranges, models(rig)) == ([0], ["qwen3.5-2b.gguf"])
    assert providers(rig) == {"local": {"kind": "llamacpp", "models": ["qwen3.5-2b"]}}


def test_no_network_is_one_line_and_saves_nothing(rig):
    done = rig.cli("run", "--yes", "hi", env={"HF_ENDPOINT": "http://127.0.0.1:1"})
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "Cannot reach 127.0.0.1" in done.stderr
    assert not rig.home.config.exists()


def test_a_named_local_model_is_the_one_fetched_and_comments_survive(rig, published):
    publish_safetensors(published)
    rig.home.config.write_text('# mine\n[system.crab]\nmodel = "smollm2-1.7b"\n')
    assert rig.run_json("--yes", "hi")[1]["model"] == "smollm2-1.7b"
    assert rig.home.config.read_text().startswith("# mine\n")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('[system.crab]\nmodel = "gpt-4o"\n', "names the model 'gpt-4o', but no provider"),
        ('[provider.mine]\nbase_url = "http://127.0.0.1:1"\n', "No enabled provider lists a model"),
    ],
)
def test_half_made_settings_are_pointed_out_not_replaced(rig, published, settings, words):
    rig.home.config.write_text(settings)
    done = rig.cli("run", "--yes", "hi")
    assert (done.returncode, published.ranges) == (2, [])
    assert words in done.stderr
    assert rig.home.config.read_text() == settings
