"""Ollama's own API, and the window that its models are given."""

import openai
import pytest

from crabllm import Fault, GatewayError, Media, Message, ProviderConfig, Request, Text
from crabllm.chat import LEAST_THINKING, JsonOutput, Reasoning
from crabllm.providers import Resources, make_provider
from crabllm.providers.base import UpstreamRequest
from crabllm.providers.listing import list_models
from tests.crabllm.served import CLIENTS, HELLO, TOOLS, results
from tests.fakes.provider import Fail, Raw, Say, call, ollama


@pytest.fixture
def start(serve, fake):
    async def start(**settings):
        settings = {"base_url": fake.url, "models": ("*",), "max_retries": 0, **settings}
        return await serve({"up": ProviderConfig(kind="ollama", **settings)})

    return start


def asking(text="hello", model="m", **fields):
    return Request(model=model, messages=(Message.of("user", text),), **fields)


def chats(fake):
    return [request.body for request in fake.requests if request.path == "/api/chat"]


@pytest.mark.parametrize(
    ("setting", "root"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":1234", "http://127.0.0.1:1234"),
        ("::1", "http://[::1]:11434"),
        ('"box.example/ollama"', "http://box.example:11434/ollama"),
    ],
)
async def test_it_is_found_where_its_own_client_looks(tmp_path, monkeypatch, setting, root):
    monkeypatch.setenv("OLLAMA_HOST", setting)
    made = make_provider("ollama", ProviderConfig(), Resources(tmp_path))
    assert (await made.address(UpstreamRequest("chat", "m", b"{}")))[0] == f"{root}/api/chat"


@pytest.mark.parametrize("end", ["", "/", "/v1", "/api", "/api/chat", "/v1/chat/completions"])
async def test_any_of_its_addresses_works_as_base_url(start, fake, end):
    served = await start(base_url=fake.url + end)
    fake.routes["/api/tags"] = Raw.json({"models": [{"name": "m:latest"}]})
    fake.routes["/api/embed"] = ollama.embed
    fake.script("ok")
    await served.gateway.complete(asking())
    await served.gateway.embed("m", ["crab"])
    assert await list_models(served.gateway.registry.providers["up"]) == ("m:latest",)
    assert [r.path for r in fake.requests] == ["/api/chat", "/api/embed", "/api/tags"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
async def test_a_tool_loop_works_for_every_client(start, fake, client, stream):
    served = await start()
    fake.script(Say("Look.", [call("read", path="é")], thinking="Hm."), "Done.")
    first = await served.ask(client, stream=stream, tools=TOOLS[client])
    assert (first.text, first.thinking, first.stop) == ("Look.", "Hm.", "tool_calls")
    assert (first.calls, first.usage) == ([("read", {"path": "é"})], (100, 0, 10))
    history = [*HELLO, *first.said, *results(client, first.ids)]
    assert (await served.ask(client, history, stream=stream, tools=TOOLS[client])).text == "Done."
    result = {"role": "tool", "content": "done", "tool_name": "read", "tool_call_id": "call_1"}
    assert chats(fake)[1]["messages"][-1] == result


@pytest.mark.parametrize(
    ("settings", "described", "window"),
    [
        ({}, {}, 16_384),
        ({}, {"served": 8192}, 8192),
        ({}, {"served": 65_536}, 65_536),
        ({}, {"trained": 8192}, 8192),
        ({}, {"parameters": 'stop "x"\nnum_ctx     2048'}, 2048),
        ({"context_window": 40_000}, {"parameters": "num_ctx 2048"}, 40_000),
        ({"context_window": 40_000}, {"trained": 8192}, 8192),
    ],
)
async def test_every_request_has_the_same_window(start, fake, settings, described, window):
    gateway = (await start(**settings)).gateway
    ollama.describe(fake, **described)
    fake.script("ok", "ok")
    await gateway.complete(asking())
    ollama.describe(fake, served=1234)  # Another app has loaded it since.
    await gateway.complete(asking("word " * 2000))
    sent = [(body["options"]["num_ctx"], body["truncate"], body["shift"]) for body in chats(fake)]
    assert sent == [(window, False, False)] * 2
    assert await gateway.context_window("m") == window


async def test_a_cloud_model_has_its_whole_window_and_is_not_loaded(start, fake):
    ollama.describe(fake, remote_host="https://ollama.com:443")
    assert await (await start()).gateway.context_window("m") == 131_072
    assert [request.path for request in fake.requests] == ["/api/show"]


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_prompt_that_is_one_token_over_is_refused(start, fake, client):
    served = await start(context_window=1024)
    fake.script("ok")
    long = [{"role": "user", "content": "word " * 1025}]
    response = await served.post(client, long)
    assert (response.status, "context_window" in await response.text()) == (400, True)
    assert (await served.outcomes.get()).error.fault is Fault.OVERFLOW
    fake.rejected.clear()


async def test_options_pictures_and_a_schema_are_in_its_own_fields(start, fake):
    picture = Message("user", (Text("See"), Media("image/png", "aGk=")))
    output = JsonOutput({"type": "object"})
    request = Request(model="m", messages=(picture,), max_tokens=9, stop=("x",), output=output)
    fake.script("{}")
    await (await start()).gateway.complete(request)
    (body,) = chats(fake)
    assert (body["options"], body["format"]) == ({"num_predict": 9, "stop": ["x"]}, output.schema)
    assert body["messages"] == [{"role": "user", "content": "See", "images": ["aGk="]}]


@pytest.mark.parametrize(
    ("model", "reasoning", "think"),
    [
        ("qwen3", None, None),
        ("qwen3", Reasoning("high"), True),
        ("qwen3", LEAST_THINKING, False),
        ("gpt-oss:20b", Reasoning("max"), "high"),
        ("gpt-oss:20b", LEAST_THINKING, "low"),
        ("plain", Reasoning(), None),
    ],
)
async def test_thinking_is_asked_for_as_each_model_takes_it(start, fake, model, reasoning, think):
    fake.script("ok")
    await (await start()).gateway.complete(asking(model=model, reasoning=reasoning))
    assert chats(fake)[0].get("think") == think
    fake.rejected.clear()


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (Say("Half", cut=True), "before it was complete"),
        (Say("Half", error="error parsing tool call"), "parsing tool call"),
        (Fail(400, "m:latest does not support tools"), r"tools\. Use a model .*ollama show"),
    ],
)
async def test_a_failure_is_reported(start, fake, step, words):
    fake.script(step)
    with pytest.raises(GatewayError, match=words):
        await (await start()).gateway.complete(asking())


async def test_lines_may_be_cut_anywhere(start, fake):
    body = b"".join(ollama.stream(Say("<think>Hm.</think>It is 🦀.")))
    fake.script(Raw([body[at : at + 7] for at in range(0, len(body), 7)], "application/x-ndjson"))
    message = (await (await start()).gateway.complete(asking())).message
    assert (message.thinking, message.text) == ("Hm.", "It is 🦀.")


async def test_a_chat_clients_seed_and_penalties_arrive(start, fake):
    options = {"seed": 0, "frequency_penalty": 0.5, "presence_penalty": -1}
    fake.script("ok")
    await (await start()).ask("chat", **options)
    assert options.items() <= chats(fake)[0]["options"].items()


async def test_a_text_is_embedded_whole_or_refused(start, fake):
    fake.routes["/api/embed"] = ollama.embed
    embeddings = (await start()).openai.embeddings
    reply = await embeddings.create(model="m", input=["crab", "a red crab"])
    assert [item.embedding for item in reply.data] == [[1, 0], [1, 2]]
    assert reply.usage.prompt_tokens == 4
    with pytest.raises(openai.BadRequestError, match="context length"):
        await embeddings.create(model="m", input="word " * 257)
