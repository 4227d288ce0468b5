"""The faults that translators are known for."""

import json
import re

import pytest

from tests.crabllm.served import (
    CLIENTS,
    HELLO,
    ROUTES,
    SCHEMA,
    THINKING,
    TOOLS,
    body_for,
    events_in,
    provider,
    results,
)
from tests.fakes.provider import Fail, Raw, Say, call, use
from tests.fakes.provider.script import sse

CLAUDE = "claude-sonnet-4-5"
MARK = {"cache_control": {"type": "ephemeral"}}


def chunk(finish=None, **delta):
    return sse({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def fragment(index, arguments, id=None, name=None):
    return chunk(
        tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]
    )


TANGLED = [
    chunk(reasoning_content="Hm"),
    chunk(reasoning_content="m.", content="So."),
    fragment(0, '{"a"', "c0", "read"),
    fragment(1, '{"b"', "c1", "read"),
    fragment(0, ":1}"),
    fragment(1, ":2}"),
    fragment(1, {"c": 3}, "c2", "read"),
    fragment(2, "", "c3", "read"),
    chunk("tool_calls"),
]


async def test_tangled_deltas_reach_a_messages_client_block_by_block(serve, fake):
    served = await serve({"up": provider("chat", fake)})
    fake.script(Raw(TANGLED), Raw(TANGLED))
    answer = await served.ask("messages", stream=True)
    assert (answer.thinking, answer.text, answer.ids) == ("Hmm.", "So.", ["c0", "c1", "c2", "c3"])
    assert [arguments for _, arguments in answer.calls] == [{"a": 1}, {"b": 2}, {"c": 3}, {}]
    events = events_in(await (await served.post("messages", stream=True)).text())
    positions = [event["index"] for event in events if "index" in event]
    assert positions == sorted(positions)
    assert events[0]["message"]["usage"]["input_tokens"] > 0


async def test_every_responses_item_is_announced_then_finished(serve, fake):
    served = await serve({"up": provider("chat", fake)})
    fake.script(Raw(TANGLED))
    events = events_in(await (await served.post("responses", stream=True)).text())
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    current, done = None, []
    for event in events[2:-1]:
        if event["type"] == "response.output_item.added":
            assert current is None
            current = event["item"]["id"]
        assert (event.get("item_id") or event["item"]["id"], event["output_index"]) == (
            current,
            len(done),
        )
        if event["type"] == "response.output_item.done":
            current, done = None, [*done, event["item"]]
    assert events[-1]["response"]["output"] == done
    assert [item["type"] for item in done] == ["reasoning", "message", *["function_call"] * 4]


@pytest.mark.parametrize(
    ("name", "upstream", "model", "kept"),
    [
        ("up", "messages", CLAUDE, b'"signature"'),
        ("up", "gemini", "gemini-3-pro", b'"thoughtSignature"'),
        ("up", "responses", "gpt-5", b'"encrypted_content"'),
        ("deepseek", "chat", "m", b'"reasoning_content":"Hmm."'),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
async def test_reasoning_that_a_chat_client_drops_is_restored(
    serve, fake, name, upstream, model, kept, stream
):
    served = await serve({name: provider(upstream, fake)})
    fake.script(Say(calls=[call("read", path="a")], thinking="Hmm."), "ok")
    asking = {"model": model, "tools": TOOLS["chat"], "stream": stream, **THINKING["chat"]}
    first = await served.ask("chat", **asking)
    made = {"id": first.ids[0], "function": {"name": "read", "arguments": '{"path":"a"}'}}
    bare = {"role": "assistant", "tool_calls": [made]}
    await served.ask("chat", [*HELLO, bare, *results("chat", first.ids)], **asking)
    assert kept in fake.requests[1].raw
    assert b"skip_thought" not in fake.requests[1].raw
    assert upstream != "messages" or "thinking" in fake.requests[1].body


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("upstream", ["messages", "responses"])
async def test_a_refused_signature_is_dropped_and_the_request_sent_once_more(
    serve, fake, client, upstream
):
    served = await serve({"up": provider(upstream, fake)})
    refusal = Fail(400, "Invalid `signature` in `thinking` block")
    fake.script(Say(calls=[call("read", path="a")], thinking="Hmm."), refusal, refusal)
    first = await served.ask(client, **THINKING[client])
    reply = await served.post(
        client, [*HELLO, *first.said, *results(client, first.ids)], **THINKING[client]
    )
    assert (reply.status, [b"Hmm." in sent.raw for sent in fake.requests]) == (
        400,
        [False, True, False],
    )


@pytest.mark.parametrize("name", ["mistral", "other"])
async def test_ids_from_another_provider_are_made_legal_in_passing(serve, fake, name):
    served = await serve({name: provider("chat", fake)})
    ids = ["x" * 450, "x" * 449 + "y"]
    calls = [{"id": id_, "function": {"name": "read", "arguments": "{}"}} for id_ in ids]
    fake.script("ok")
    await served.ask(
        "chat", [*HELLO, {"role": "assistant", "tool_calls": calls}, *results("chat", ids)]
    )
    assert [len(m["tool_call_id"]) for m in fake.requests[0].body["messages"][2:]] == [9, 9]
    assert len(fake.rejected) == (name == "other")
    fake.rejected.clear()


@pytest.mark.parametrize("client", CLIENTS)
async def test_the_same_dialect_passes_through_unchanged(serve, fake, client):
    served = await serve({"up": provider(client, fake, api_key="sk-ours")})
    fake.script("ok")
    headers = {"anthropic-beta": "a,b", "authorization": "Bearer theirs", "cookie": "c=1"}
    await served.post(client, headers=headers, tomorrow={"z": 1.50, "a": None})
    (sent,) = fake.requests
    assert sent.raw.endswith(b'"tomorrow": {"z": 1.5, "a": null}}')
    assert sent.headers["anthropic-beta"] == "a,b"
    assert "theirs" not in str(sent.headers)
    assert "cookie" not in sent.headers


async def test_usage_that_only_the_gateway_asked_for_stays_with_it(serve, fake):
    served = await serve({"up": provider("chat", fake)})
    fake.script("ok")
    *chunks, end = events_in(await (await served.post("chat", stream=True)).text())
    assert (all(chunk["choices"] for chunk in chunks), end) == (True, "[DONE]")
    assert (await served.outcomes.get()).usage.output == 10


async def test_claude_codes_requests_extend_each_other_elsewhere(serve, fake):
    served = await serve({"up": provider("chat", fake)})
    history = [*HELLO, {"role": "system", "content": "It is noon."}]
    for turn in range(2):
        fake.script("ok")
        header = {"type": "text", "text": f"x-anthropic-billing-header: cch={turn}"}
        system = [header, {"type": "text", "text": "Be good.", **MARK}]
        reply = await served.post(
            "messages", history, {"anthropic-beta": "x"}, system=system, context_management={}
        )
        history += [{"role": "assistant", "content": (await reply.json())["content"]}, *HELLO]
    first, second = (request.body["messages"] for request in fake.requests)
    assert [m["content"] for m in first] == ["Be good.", "hello", "It is noon."]
    assert second[:3] == first
    assert "anthropic-beta" not in fake.requests[0].headers
    assert "context_management" not in fake.requests[0].body


@pytest.mark.parametrize(("marked", "added"), [(1, True), (4, False), (6, False)])
async def test_cache_marks_are_kept_within_count_and_order(serve, fake, marked, added):
    served = await serve({"anthropic": provider("messages", fake)})
    long = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    parts = [{"type": "text", "text": "x", **(long if n == 3 else MARK)} for n in range(marked)]
    fake.script("ok")
    await served.ask("chat", [{"role": "system", "content": parts}, *HELLO], prompt_cache_key="c")
    body = fake.requests[0].body
    kept = [block["cache_control"] for block in body["system"] if "cache_control" in block]
    assert (kept, "cache_control" in body) == ([MARK["cache_control"]] * min(marked, 4), added)


async def test_cache_marks_reach_bedrock_and_openrouter(serve, fake):
    served = await serve(
        {"b": provider("converse", fake, models=(CLAUDE,)), "openrouter": provider("chat", fake)}
    )
    fake.script("ok", "ok")
    for model in (CLAUDE, "anthropic/claude"):
        await served.ask("messages", model=model, system=[{"type": "text", "text": "x", **MARK}])
    assert fake.requests[0].body["system"] == [{"text": "x"}, {"cachePoint": {"type": "default"}}]
    assert fake.requests[1].body["messages"][0]["content"] == [
        {"type": "text", "text": "x", **MARK}
    ]


@pytest.mark.parametrize("client", ["chat", "messages"])
@pytest.mark.parametrize(
    ("base", "field"), [("gpt-5", "max_completion_tokens"), ("gpt-4", "max_tokens")]
)
async def test_the_token_limit_is_named_for_the_base_model(serve, fake, client, base, field):
    azure = provider("chat", fake, kind="azure", api_key="k", base_models={"prod": base})
    served = await serve({"up": azure}, aliases={"m": "prod"})
    fake.script("ok")
    await served.ask(client, max_tokens=50)
    (sent,) = fake.requests
    assert {name: n for name, n in sent.body.items() if "tokens" in name} == {field: 50}
    assert sent.path == "/openai/deployments/prod/chat/completions?api-version=2024-10-21"


@pytest.mark.parametrize("client", ["chat", "messages"])
async def test_a_token_limit_beyond_the_models_is_lowered_from_then_on(serve, fake, client):
    served = await serve({"up": provider("chat", fake)})
    complaint = (
        "max_tokens is too large: 128000. This model supports at most 16384 completion tokens"
    )
    fake.script(Fail(400, complaint), "ok", "ok")
    for _ in range(2):
        await served.ask(client, max_tokens=128_000, stream=True)
    assert [sent.body["max_tokens"] for sent in fake.requests] == [128_000, 16_384, 16_384]


async def test_an_error_that_quotes_a_request_teaches_other_calls_nothing(serve, fake):
    served = await serve({"up": provider("chat", fake)})
    quoting = Fail(400, "Invalid value: 'max_tokens supports at most 300'")
    fake.script(quoting, quoting, "ok")
    assert (await served.post("chat", max_tokens=1000)).status == 400
    await served.ask("chat", max_tokens=1000)
    assert fake.requests[-1].body["max_tokens"] == 1000


async def test_no_shape_of_any_field_is_a_500(serve, fake):
    """Every value in a full request is replaced, in turn, by one of each other type."""

    def variants(value):
        yield from (None, 7, -1.5, "", [], [None], {}, True)
        if isinstance(value, dict):
            yield from (value | {k: v} for k, inner in value.items() for v in variants(inner))
        elif isinstance(value, list):
            for n, inner in enumerate(value):
                yield from ([*value[:n], v, *value[n + 1 :]] for v in variants(inner))

    settings = {name: provider("messages", fake, max_retries=0) for name in ("a", "b")}
    served = await serve(settings | {"deepseek": provider("chat", fake, models=("d",))})
    for client, model in (("chat", "d"), ("chat", "m"), ("responses", "m"), ("messages", "d")):
        fake.routes.clear()
        fake.script(Say("Hi.", [call("read", path="a")], "Hmm."))
        first = await served.ask(client, model=model)
        fake.routes[""] = Raw.json({"error": {"message": "Bad signature or id."}}, 400)
        history = [*HELLO, *first.said, *results(client, first.ids)]
        full = body_for(client, history, model=model, tools=TOOLS[client], **THINKING[client])
        for body in variants(full):
            reply = await served.http.post(ROUTES[client], data=json.dumps(body))
            assert reply.status in (400, 404), (body, await reply.text())


async def test_codexs_kinds_of_tool_come_back_as_it_declared_them(serve, fake):
    served = await serve({"up": provider("messages", fake)})
    long = "n" * 64
    tools = [
        {"type": "custom", "name": "apply_patch", "format": {"syntax": "lark", "definition": "G"}},
        {"type": "namespace", "name": "goals", "tools": [{"type": "function", "name": long}]},
        {"type": "web_search"},
    ]

    def use_both(received):
        patch, goal = (tool["name"] for tool in received.body["tools"])
        return Say(calls=[call(patch, input="*** Begin\n"), call(goal)])

    fake.script(use_both, "ok")
    patch, goal = output = (await (await served.post("responses", tools=tools)).json())["output"]
    assert (patch["type"], patch["input"]) == ("custom_tool_call", "*** Begin\n")
    assert (goal["namespace"], goal["name"]) == ("goals", long)
    done = {"type": "custom_tool_call_output", "call_id": patch["call_id"], "output": "Applied."}
    await served.post("responses", [*HELLO, *output, done], tools=tools)
    _, made, answered = fake.requests[1].body["messages"]
    assert [b["name"] for b in made["content"]] == [
        t["name"] for t in fake.requests[1].body["tools"]
    ]
    assert made["content"][0]["input"] == {"input": "*** Begin\n"}
    assert answered["content"][0]["content"][0]["text"] == "Applied."


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("STOP", "tool_calls"),
        ("MAX_TOKENS", "length"),
        ("SAFETY", "content_filter"),
        ("MALFORMED_FUNCTION_CALL", None),
    ],
)
async def test_geminis_stop_reason_after_a_call(serve, fake, reason, expected):
    served = await serve({"up": provider("gemini", fake, max_retries=0)})
    made = {"content": {"parts": [{"functionCall": {"name": "read", "args": {}}}]}}
    fake.script(Raw([sse({"candidates": [made]}), sse({"candidates": [{"finishReason": reason}]})]))
    reply = await served.post("chat")
    body = await reply.json()
    assert body["choices"][0]["finish_reason"] == expected if expected else reply.status == 502


async def test_only_gemini_gets_a_cleaned_schema(serve, fake):
    served = await serve({u: provider(u, fake, models=(u,)) for u in ("gemini", "chat")})
    properties = {"$schema": {"type": "array"}, "again": {"$ref": "#/properties/$schema"}}
    schema = {"$schema": "draft", "type": "object", "properties": properties, "required": ["gone"]}
    fake.script("ok", "ok")
    for model in ("gemini", "chat"):
        await served.ask("messages", model=model, tools=[{"name": "t", "input_schema": schema}])
    cleaned = properties | {"$schema": {"type": "array", "items": {}}}
    (declared,) = fake.requests[0].body["tools"][0]["functionDeclarations"]
    assert declared["parametersJsonSchema"] == {
        "type": "object",
        "properties": cleaned,
        "required": [],
    }
    assert fake.requests[1].body["tools"][0]["function"]["parameters"] == schema


@pytest.mark.parametrize("upstream", ["gemini", "converse"])
async def test_one_call_at_most_holds_where_it_cannot_be_asked_for(serve, fake, upstream):
    served = await serve({"up": provider(upstream, fake)})
    fake.script(Say(calls=[call("read", path="a"), call("read", path="b")]))
    answer = await served.ask("chat", tools=TOOLS["chat"], parallel_tool_calls=False)
    assert answer.calls == [("read", {"path": "a"})]


@pytest.mark.parametrize(
    ("client", "fields", "named"),
    [
        ("chat", {"n": 2}, "`n`"),
        ("chat", {"logprobs": True}, "`logprobs`"),
        ("chat", {"web_search_options": {}}, "`web_search_options`"),
        ("responses", {"previous_response_id": "resp_1"}, "`previous_response_id`"),
        ("responses", {"tools": [{"type": "web_search"}]}, "`tools[0]`"),
        ("responses", {"input": [{"type": "item_reference", "id": "x"}]}, "`input[0]`"),
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "w"}]}, "`tools[0]`"),
    ],
)
async def test_what_cannot_be_carried_is_refused_by_name(serve, fake, client, fields, named):
    served = await serve({"up": provider("gemini", fake)})
    reply = await served.post(client, **fields)
    assert (reply.status, fake.requests) == (400, [])
    assert named in (await reply.json())["error"]["message"]


async def test_state_at_a_provider_is_found_among_the_deployments(serve, fake):
    served = await serve(
        {
            "a": provider("chat", fake),
            "b": provider("responses", fake, weight=0),
            "c": provider("responses", fake, weight=0),
        }
    )
    missing = {"error": {"code": "previous_response_not_found", "message": "Not found."}}
    fake.script(Raw.json(missing, 400), "ok")
    reply = await served.post("responses", previous_response_id="resp_1")
    assert reply.headers["x-crabllm-provider"] == "c"
    assert fake.requests[1].body["previous_response_id"] == "resp_1"


async def test_counting_covers_every_part_of_a_request(serve, fake):
    served = await serve({"up": provider("chat", fake)})
    fake.script(use("read", path="p" * 400))
    first = await served.ask("messages")
    thought = {"type": "thinking", "thinking": "t" * 400, "signature": "s"}
    said = {"role": "assistant", "content": [thought, *first.said[0]["content"]]}
    counted = await served.anthropic.messages.count_tokens(
        model="m",
        system="s" * 400,
        tools=[{"name": "read", "description": "d" * 400, "input_schema": SCHEMA}],
        messages=[*HELLO, said, *results("messages", first.ids, "r" * 400)],
    )
    assert 500 < counted.input_tokens < 600


async def test_garbled_arguments_never_become_an_empty_call(serve, fake):
    served = await serve({"up": provider("chat", fake, max_retries=0)})
    fake.script(Raw([fragment(0, '{"path": "a', "c0", "read"), chunk("tool_calls")]))
    reply = await served.post("messages")
    assert reply.status == 502
    assert "arguments" in json.loads(await reply.read())["error"]["message"]


@pytest.mark.parametrize("upstream", ["chat", "messages"])
@pytest.mark.parametrize("client", CLIENTS)
async def test_a_long_conversation_arrives_whole_at_every_step(serve, fake, client, upstream):
    served = await serve({"up": provider(upstream, fake)}, aliases={"short": "m"})
    history = []
    for step in range(14):
        fake.script("ok")
        history.append({"role": "user", "content": f"question {step}. " + "x" * 4000})
        await served.ask(client, history, model="short")
        sent = json.dumps(fake.requests[-1].body)
        assert re.findall(r"question (\d+)", sent) == [str(n) for n in range(step + 1)]
        history.append({"role": "assistant", "content": f"answer {step}"})
