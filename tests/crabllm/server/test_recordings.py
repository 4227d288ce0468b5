"""Real providers' replies, replayed to every client and read by the official SDKs."""

import json
import re

import anthropic
import openai
import pytest

from tests.crabllm.recordings import Recording, is_chat, names
from tests.crabllm.served import CLIENTS, HELLO, THINKING, TOOLS, Failed, provider, results

pytestmark = pytest.mark.outside
# By a part of the recording's name: the fault, and the status that a client gets.
ERRORS = {
    r"overflow|openai-error-429": ("overflow", 400),
    r"413": ("overflow", 413),
    r"401|bad-key": ("auth", 401),
    r"403": ("auth", 403),
    r"404|unknown-model": ("unknown_model", 404),
    r"429": ("rate_limit", 429),
    r"500": ("transient", 500),
    r"503": ("overloaded", 503),
    r"529": ("overloaded", 529),
    r"tool-use-failed": ("transient", 502),
    r"400": ("bad_request", 400),
}
# These repeat a call's name, or lack its id or a stop reason, or stream lists as their text.
MENDED = ("variant-a", "variant-b", "mistral-stream-thinking", "chat/gemini-tool-thought-signature")


async def replaying(serve, fake, recording):
    fake.routes[""] = recording.raw
    return await serve({"up": provider(recording.upstream, fake, max_retries=0)})


@pytest.mark.parametrize("name", names(lambda name: is_chat(name) and "error" not in name))
async def test_a_reply_reads_the_same_in_every_client(serve, fake, name):
    recording = Recording(name)
    served, said = await replaying(serve, fake, recording), recording.said()
    for client in CLIENTS:
        for stream in (recording.streamed, not recording.streamed):
            passed = client == recording.upstream and stream == recording.streamed
            if passed:
                reply = await (
                    await served.post(client, stream=stream, stream_options={"include_usage": True})
                ).read()
                sent, got = (re.findall(rb"(?m)^[^:\s].*", b) for b in (recording.body, reply))
                assert (got == sent) != name.endswith(MENDED)
                outcome = await served.outcomes.get()
                usage = (outcome.usage.prompt, outcome.usage.cache_read, outcome.usage.output)
                assert usage == said.usage if said.usage else outcome.estimated
                if not said.usage:
                    continue
            answer = await served.ask(client, stream=stream)
            await served.outcomes.get()
            stop = {("messages", "filtered"): "refusal"}.get((client, said.stop), said.stop)
            stop = "end" if stop == "stop_sequence" and client != "messages" else stop
            assert (answer.text, answer.calls, answer.stop) == (said.text, said.parsed_calls, stop)
            if not passed and said.usage:
                assert (answer.usage, answer.reasoning_tokens) == (
                    said.usage,
                    said.reasoning_tokens,
                )
                assert all(answer.ids)


@pytest.mark.parametrize("name", names(lambda name: "error" in name and "midstream" not in name))
async def test_an_error_has_one_class_in_every_client(serve, fake, name):
    served = await replaying(serve, fake, Recording(name))
    fault, status = next(found for part, found in ERRORS.items() if re.search(part, name))
    for client in CLIENTS:
        for stream in (False, True):
            with pytest.raises((openai.APIStatusError, anthropic.APIStatusError)) as caught:
                await served.ask(client, stream=stream, model=f"{client}-{stream}")
            error = caught.value
            assert (error.status_code, (await served.outcomes.get()).error.fault) == (status, fault)
            assert "Provider 'up'" in error.response.json()["error"]["message"]
            assert (error.response.json().get("type") == "error") == (client == "messages")
            assert ("retry-after" in error.response.headers) == (status == 429)
            if "gemini-error-429" in name:
                assert error.response.headers["retry-after"] == "48"


@pytest.mark.parametrize("name", names(lambda name: "midstream" in name))
async def test_an_error_in_a_stream_reaches_every_client(serve, fake, name):
    served = await replaying(serve, fake, Recording(name))
    for client in CLIENTS:
        with pytest.raises(
            (openai.APIError, anthropic.APIError, Failed), match=r"limit|validation"
        ):
            await served.ask(client, stream=True)


def carried(value):
    """The signatures, reasoning and call ids in a request."""
    if isinstance(value, list):
        return {found for item in value for found in carried(item)}
    if not isinstance(value, dict):
        return set()
    fields = ("signature", "thoughtSignature", "encrypted_content", "redactedContent", "data")
    fields += ("reasoning_content", "tool_use_id", "tool_call_id", "toolUseId", "call_id")
    return {(name, value[name]) for name in fields if value.get(name)} | carried([*value.values()])


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("name", names(lambda name: name.endswith("-followup")))
async def test_our_next_request_carries_what_the_recorded_one_did(serve, fake, name, client):
    first, followup = Recording(name.removesuffix("-followup")), Recording(name)
    fake.routes[""] = first.raw
    service = "deepseek" if "deepseek" in name else "up"
    served = await serve({service: provider(first.upstream, fake)})
    asking = {"stream": first.streamed, "tools": TOOLS[client], **THINKING[client]}
    answer = await served.ask(client, **asking)
    following = results(client, answer.ids) if answer.ids else HELLO
    await served.ask(client, [*HELLO, *answer.said, *following], **asking)
    given = first.body.decode(errors="replace")
    needed = {
        pair
        for pair in carried(followup.request)
        if json.dumps(pair[1])[1:40] in given.replace("\\u003d", "=")
    }
    if "ollama" in name:  # Its recorder sent reasoning back, which Ollama does not need.
        needed = {pair for pair in needed if pair[0] != "reasoning_content"}
    assert needed
    assert needed <= carried(fake.requests[-1].body)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("openrouter-stream-reasoning-signature", "signature"),
        ("gemini-tool-thought-signature", "thought_signature"),
    ],
)
async def test_signatures_on_chat_go_back_to_their_issuer(serve, fake, name, field, client):
    recording = Recording(f"openai-chat/{name}")
    served = await replaying(serve, fake, recording)
    answer = await served.ask(client, stream=recording.streamed)
    following = results(client, answer.ids) if answer.ids else HELLO
    await served.ask(client, [*HELLO, *answer.said, *following], stream=recording.streamed)
    signature = re.search(rf'"{field}": ?"([^"]+)"'.encode(), recording.body)[1]
    assert signature in fake.requests[-1].raw


@pytest.mark.parametrize("name", names(lambda name: "embeddings" in name))
async def test_embeddings_keep_their_values(serve, fake, name):
    recording = Recording(name)
    served = await replaying(serve, fake, recording)
    reply = await served.openai.embeddings.create(model="m", input="Ruby", dimensions=768)
    (recorded,) = recording.payloads()
    values = (
        recorded["embeddings"][0]["values"]
        if "gemini" in name
        else recorded["data"][0]["embedding"]
    )
    if isinstance(values, str):
        assert len(reply.data[0].embedding) == recording.request["dimensions"]
    else:
        assert reply.data[0].embedding == pytest.approx(values)
    assert (await served.outcomes.get()).usage.input > 0
    if "gemini" in name:
        assert (
            fake.requests[0].body["requests"][0].keys() == recording.request["requests"][0].keys()
        )


@pytest.mark.parametrize("name", names(lambda name: "count-tokens" in name))
async def test_tokens_are_counted_by_the_provider(serve, fake, name):
    recording = Recording(name)
    served = await replaying(serve, fake, recording)
    counted = await served.anthropic.messages.count_tokens(model="m", messages=HELLO)
    assert counted.input_tokens == (8 if "gemini" in name else 14)
    assert fake.requests[0].body.keys() == recording.request.keys()
