"""OpenAI's current models, and which of its two APIs a request takes."""

import re

import msgspec
import pytest

from crabllm import Media, Message, Reasoning, Request, Text, Tool
from tests.crabllm.served import CLIENTS, HELLO, SCHEMA, TOOLS, provider, results
from tests.fakes.provider import Call, Fail, Raw, Say, responses, use

SOL = "gpt-6.2-sol"
READ = (Tool("read", "Reads a file.", SCHEMA),)
ASKED = (Message.of("user", "hello"),)
SOUND = (Message("user", (Media("audio/wav", "AAAA"),)),)


@pytest.fixture
async def openai(serve, fake, monkeypatch):
    """A gateway that takes the fake for OpenAI's own service."""
    monkeypatch.setattr("crabllm.providers.openai.OWN_HOSTS", re.compile(r"127\.0\.0\.1"))
    return await serve({"openai": provider("chat", fake)})


def routes(fake):
    return [request.path.removeprefix("/v1/") for request in fake.requests]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
async def test_tools_reach_a_new_model_through_responses(openai, fake, client, stream):
    fake.script(Say(calls=[Call("read", '{"path": "a"}')], thinking="Hmm."), "Done.")
    asking = {"model": SOL, "tools": TOOLS[client], "stream": stream}
    first = await openai.ask(client, **asking)
    second = await openai.ask(client, [*HELLO, *first.said, *results(client, first.ids)], **asking)
    assert (first.calls, second.text) == ([("read", {"path": "a"})], "Done.")
    assert routes(fake) == ["responses", "responses"]
    assert fake.requests[1].body["input"][1]["type"] == "reasoning"


@pytest.mark.parametrize(
    ("request_", "route"),
    [
        (Request(model="gpt-4.1", messages=ASKED), "responses"),
        (Request(model=SOL, messages=ASKED, tools=READ), "responses"),
        (Request(model="gpt-4.1", messages=ASKED, stop=("END",)), "chat/completions"),
        (Request(model="gpt-4.1", messages=SOUND), "chat/completions"),
        (Request(model="gpt-audio", messages=ASKED), "chat/completions"),
        (Request(model="gpt-6-sol", messages=ASKED, tools=READ, stop=("E",)), "chat/completions"),
    ],
)
async def test_only_what_responses_cannot_carry_stays_on_chat(openai, fake, request_, route):
    fake.script("ok")
    assert (await openai.gateway.complete(request_)).message.text == "ok"
    assert routes(fake) == [route]


@pytest.mark.parametrize(
    "fields",
    [
        {"model": SOL},
        {"model": "gpt-4.1", "tools": TOOLS["chat"]},
        {"model": "gpt-6-sol", "tools": TOOLS["chat"], "logprobs": True},
    ],
)
async def test_a_chat_client_is_passed_through_where_that_works(openai, fake, fields):
    fake.script("ok")
    await openai.ask("chat", seed=7, **fields)
    assert (routes(fake), fake.requests[0].body["seed"]) == (["chat/completions"], 7)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("model", [SOL, "gpt-5.2-pro"])
async def test_another_service_moves_to_responses_once_it_says_so(serve, fake, client, model):
    served = await serve({"openai": provider("chat", fake)})
    fake.script("ok", use("read", path="a"), use("read", path="b"))
    await served.ask(client, model="gpt-4.1", tools=TOOLS[client])
    for _ in range(2):
        assert (await served.ask(client, model=model, tools=TOOLS[client])).calls
    assert routes(fake) == ["chat/completions", "responses", "responses"]
    assert len(fake.rejected) == 1
    fake.rejected.clear()


async def test_a_provider_that_is_held_to_chat_names_the_setting(serve, fake):
    served = await serve({"openai": provider("chat", fake, api="chat")})
    reply = await served.post("chat", model=SOL, tools=TOOLS["chat"])
    assert 'api = "responses"' in (await reply.json())["error"]["message"]
    assert not fake.requests
    fake.rejected.clear()


async def test_the_system_prompt_leads_the_input_so_that_it_is_cached(openai, fake):
    fake.script("ok")
    await openai.gateway.complete(Request(model=SOL, system=(Text("Be brief."),), messages=ASKED))
    body = fake.requests[0].body
    assert body["input"][0] == {"role": "developer", "content": "Be brief."}
    assert "instructions" not in body


def phased(stream):
    items = [
        {"type": "message", "id": f"msg_{phase}", "role": "assistant", "phase": phase}
        | {"content": [{"type": "output_text", "text": text, "annotations": []}]}
        for phase, text in (("commentary", "Looking."), ("final_answer", "Found it."))
    ]
    if stream:
        return Raw(responses.stream(Say(), items))
    return Raw.json(responses.whole(Say(), items))


@pytest.mark.parametrize("stream", [False, True])
async def test_each_phase_is_stored_and_sent_back(openai, fake, stream):
    fake.script(phased(stream), "ok")
    reply = await openai.gateway.complete(Request(model=SOL, messages=ASKED, stream=stream))
    stored = msgspec.json.decode(msgspec.json.encode(reply.message), type=Message)
    await openai.gateway.complete(Request(model=SOL, messages=(*ASKED, stored, *ASKED)))
    assert fake.requests[1].body["input"][1:3] == [
        {"role": "assistant", "content": "Looking.", "phase": "commentary"},
        {"role": "assistant", "content": "Found it.", "phase": "final_answer"},
    ]


@pytest.mark.parametrize("client", ["chat", "messages"])
async def test_a_phase_before_a_call_survives_a_client_that_has_no_such_field(openai, fake, client):
    fake.script(Say("Looking.", [Call("read", '{"path": "a"}')], phase="commentary"), "ok")
    asking = {"model": SOL, "tools": TOOLS[client]}
    first = await openai.ask(client, **asking)
    await openai.ask(client, [*HELLO, *first.said, *results(client, first.ids)], **asking)
    assert fake.requests[1].body["input"][1]["phase"] == "commentary"


@pytest.mark.parametrize(("model", "sent"), [(SOL, "max"), ("gpt-5.4", "xhigh")])
async def test_the_highest_effort_goes_to_the_models_that_have_it(openai, fake, model, sent):
    fake.script("ok")
    await openai.gateway.complete(Request(model=model, messages=ASKED, reasoning=Reasoning("max")))
    assert fake.requests[0].body["reasoning"]["effort"] == sent


async def test_the_highest_effort_is_lowered_after_a_refusal(openai, fake):
    fake.script(Fail(400, "Unsupported value: 'max' is not supported with this model."), "ok")
    await openai.gateway.complete(Request(model=SOL, messages=ASKED, reasoning=Reasoning("max")))
    assert fake.requests[1].body["reasoning"]["effort"] == "xhigh"
