import signal

import openai
import pytest

from tests.crabllm.served import HELLO
from tests.fakes.provider import Gate, Say


def client_of(process):
    address = process.stdout.readline().split()[3]
    return openai.OpenAI(base_url=f"http://{address}/v1", api_key="unused", max_retries=0)


def test_with_only_a_key_it_serves_any_of_that_services_models(start, fake, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-secret")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", fake.url)
    process = start("--bind", "127.0.0.1:0", "serve", "-v")
    fake.script("ok")
    reply = client_of(process).chat.completions.create(model="claude-next", messages=HELLO)
    assert (reply.choices[0].message.content, fake.requests[0].body["model"]) == (
        "ok",
        "claude-next",
    )
    process.terminate()
    _, logged = process.communicate()
    assert process.returncode == 0
    assert "model=claude-next provider=anthropic key=- tokens=100+10" in logged
    assert "sk-ant-secret" not in logged


@pytest.mark.parametrize("patience", [30, 0])
def test_shutdown_drains_for_as_long_as_it_may(start, fake, patience):
    config = f"""
        listen = "127.0.0.1:0"
        shutdown_timeout = {patience}
        providers.up = {{ base_url = "{fake.url}", models = ["m"] }}
    """
    process = start(config=config)
    fake.script(Say("All of it.", gate=(gate := Gate())))
    client = client_of(process)
    chunks = client.chat.completions.create(model="m", messages=HELLO, stream=True)
    process.send_signal(signal.SIGTERM)
    with pytest.raises(openai.APIConnectionError):
        while True:
            client.models.list()
    if patience:
        gate.opened.set()
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "All of it."
    else:
        with pytest.raises(openai.APIError, match="shutting down"):
            list(chunks)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ("lisen = 1", "line 1: lisen: unknown key. Did you mean `listen`?"),
        ('listen = "5632"', "HOST:PORT"),
        ('[[keys]]\nname = "a"\nkey = "${UNSET}"', "key 'a': is empty"),
        ('admin_token = "${UNSET}"', "admin_token: is empty"),
        ("[extensions.cache]\ntll = 5", "line 2: extensions.cache.tll: unknown key. Did you mean"),
        (
            '[storage]\nkind = "redis"\npath = "redis://:hunter2@127.0.0.1:1"',
            "Redis cannot be used",
        ),
        ('[storage]\nkind = "sqlite"\npath = "crabllm.toml"', "crabllm.toml is damaged"),
    ],
)
def test_bad_settings_stop_it_with_the_mend(start, config, complaint):
    process = start("--config", "crabllm.toml", config=config)
    said = process.communicate()[1]
    assert complaint in said and "hunter2" not in said
    assert process.returncode == 2
