"""Files, batches and stored responses, through OpenAI's SDK."""

import asyncio
import json
import re
from contextlib import AsyncExitStack

import openai
import pytest
from msgspec.structs import replace

from crabllm.config import GroupConfig, GroupMember, KeyConfig, Pricing, StorageConfig
from crabllm.server.stored.batch_endings import KEPT_S, check_all
from tests.browser import browsing, go
from tests.crabllm.served import HELLO, NO_ROOTS, provider
from tests.crabllm.team import TOKEN, crabctl, eventually, report
from tests.fakes.provider import Fail, FakeProvider, Raw, Say
from tests.fakes.provider.stored import Store

PRICE = Pricing(prompt_cost_per_million=0, completion_cost_per_million=1000)
CHAT = "/v1/chat/completions"
IN_CONTAINER = {"type": "container_reference", "container_id": "cntr_1"}


@pytest.fixture
def store(fake):
    return Store(fake)


@pytest.fixture
async def start(serve, fake, catalog):
    """Starts a gateway, and gives it with the clients of Ann, who has $1, and of Bob."""
    async with AsyncExitStack() as stack:

        async def start(upstream="chat", others=None, **settings):
            keys = KeyConfig(name="ann", key="sk-ann", budget=1), KeyConfig(name="b", key="sk-bob")
            providers = {
                "openai": provider(upstream, fake, models=("m", "unpriced"), max_retries=0)
            }
            usual = {"keys": keys, "pricing": {"m": PRICE}, "admin_token": TOKEN}
            served = await serve((others or {}) | providers, **usual | settings)
            clients = [
                openai.AsyncOpenAI(
                    base_url=f"{served.url}/v1",
                    api_key=key,
                    max_retries=0,
                    http_client=openai.DefaultAsyncHttpxClient(verify=NO_ROOTS),
                )
                for key in ("sk-ann", "sk-bob")
            ]
            return served, *[await stack.enter_async_context(client) for client in clients]

        yield start


def jsonl(count=2, url=CHAT, **fields):
    body = {"model": "m", "messages": HELLO, "max_tokens": 600} | fields
    lines = (
        {"custom_id": str(n), "method": "POST", "url": url, "body": body} for n in range(count)
    )
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


async def submit(client, data=None, url=CHAT):
    file = await client.files.create(file=("in.jsonl", data or jsonl()), purpose="batch")
    return await client.batches.create(input_file_id=file.id, endpoint=url, completion_window="24h")


async def spent(served):
    return (await report(served.http, "/v1/budget"))[0]["spent_usd"]


def with_file(file_id):
    return [{"role": "user", "content": [{"type": "file", "file": {"file_id": file_id}}]}]


async def test_a_file_is_its_keys_alone(start, store, fake):
    served, ann, bob = await start()
    content = b"%PDF\r\n--\xff\x00"
    file = await bob.files.create(
        file=("a.pdf", content), purpose="user_data", extra_body={"model": "m"}
    )
    assert file.id.startswith("file-") and "own" not in file.id and file.filename == "a.pdf"
    assert [each.id async for each in bob.files.list()] == [file.id]
    assert (await bob.files.retrieve(file.id)).id == file.id
    download = await bob.files.content(file.id)
    assert download.content == content
    assert download.response.headers["content-type"] == "application/octet-stream"
    fake.script("read")
    await bob.chat.completions.create(model="m", messages=with_file(file.id))
    assert fake.requests[-1].body["messages"] == with_file("file-own1")

    asked = len(fake.requests)
    assert [each async for each in ann.files.list()] == []
    for file_id in (file.id, "file-own1", file.id[:-3]):
        for act in (ann.files.retrieve, ann.files.content, ann.files.delete):
            with pytest.raises(openai.NotFoundError, match="This key has no file"):
                await act(file_id)
    with pytest.raises(openai.NotFoundError):
        await ann.chat.completions.create(model="m", messages=with_file(file.id))
    with pytest.raises(openai.NotFoundError):
        tool = {"type": "code_interpreter", "container": {"type": "auto", "file_ids": [file.id]}}
        await ann.responses.create(model="m", input="hi", tools=[tool])
    with pytest.raises(openai.NotFoundError, match="Line 1"):
        await submit(ann, jsonl(messages=with_file(file.id)))
    assert len(fake.requests) == asked

    assert (await bob.files.delete(file.id)).deleted
    assert not store.files and [each async for each in bob.files.list()] == []
    assert (await served.http.get("/v1/files")).status == 401


async def test_a_request_goes_to_the_provider_that_has_its_file(start, store, fake):
    with FakeProvider() as other:
        others = {"first": provider("chat", other, models=("m",), weight=1_000_000)}
        _, _, bob = await start(others=others)
        file = await bob.files.create(file=("a.pdf", b"x"), purpose="user_data")
        fake.script("read")
        reply = await bob.chat.completions.create(model="m", messages=with_file(file.id))
        assert reply.choices[0].message.content == "read" and not other.requests


async def test_files_are_paged(start, store):
    _, ann, _ = await start()
    for name in "abc":
        await ann.files.create(file=(name, b"x"), purpose="user_data")
    assert [file.filename async for file in ann.files.list(limit=2)] == list("cba")
    assert [file.filename async for file in ann.files.list(order="asc")] == list("abc")
    assert [file async for file in ann.files.list(purpose="batch")] == []


@pytest.mark.parametrize(
    "kind",
    ["sqlite", *(pytest.param(kind, marks=pytest.mark.outside) for kind in ("redis", "postgres"))],
)
async def test_a_batch_is_charged_its_worst_case_and_then_its_cost(
    start, store, kind, request, tmp_path
):
    path = str(tmp_path / "db") if kind == "sqlite" else request.getfixturevalue(kind).url
    served, ann, bob = await start(storage=StorageConfig(path=path))
    batch = await submit(ann)
    assert await spent(served) == pytest.approx(0.6)
    with pytest.raises(openai.RateLimitError, match="charged its worst case"):
        await submit(ann)
    assert len(store.batches) == 1
    for act in (bob.batches.retrieve, bob.batches.cancel):
        with pytest.raises(openai.NotFoundError):
            await act(batch.id)
    with pytest.raises(openai.NotFoundError):
        await bob.batches.create(
            input_file_id=batch.input_file_id, endpoint=CHAT, completion_window="24h"
        )
    assert [each async for each in bob.batches.list()] == []

    store.finish(*store.batches, *[{"prompt_tokens": 9, "completion_tokens": 100}] * 2)
    ended, *_ = await asyncio.gather(*(ann.batches.retrieve(batch.id) for _ in range(4)))
    assert await spent(served) == pytest.approx(0.1)
    (row,) = await report(served.http, "/v1/usage")
    assert (row["calls"], row["completion_tokens"], row["cost_usd"]) == (1, 200, 0.1)
    assert (await ann.files.content(ended.output_file_id)).text.count("\n") == 2
    with pytest.raises(openai.NotFoundError):
        await bob.files.content(ended.output_file_id)
    assert [each.status async for each in ann.batches.list()] == ["completed"]


async def test_a_batch_outlives_the_gateway_that_started_it(start, store, tmp_path):
    storage = StorageConfig(path=str(tmp_path / "db"))
    first, ann, _ = await start(storage=storage)
    batch = await submit(ann)
    await first.gateway.storage.aclose()
    first.gateway.storage.aclose = lambda: asyncio.sleep(0)
    second, ann, _ = await start(storage=storage)
    assert await spent(second) == pytest.approx(0.6)
    assert (await ann.batches.cancel(batch.id)).status == "cancelled"
    assert await spent(second) == 0


async def test_a_cost_that_cannot_be_read_stays_at_the_worst_case(start, store):
    served, ann, _ = await start()
    batch = await submit(ann)
    store.finish(*store.batches, {"completion_tokens": 100}, None)
    await ann.batches.retrieve(batch.id)
    assert await spent(served) == pytest.approx(0.05 + 0.3)
    batch = await submit(ann)
    store.finish(list(store.batches)[-1], {"completion_tokens": 1})
    store.files.clear()
    await ann.batches.retrieve(batch.id)
    assert await spent(served) == pytest.approx(0.35 + 0.6)


async def test_a_batch_that_the_provider_refuses_costs_nothing(start, store):
    served, ann, _ = await start()
    file = await ann.files.create(file=("in.jsonl", jsonl()), purpose="batch")
    store.files.clear()
    with pytest.raises(openai.BadRequestError, match=f"Invalid file {file.id}"):
        await ann.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h")
    assert await spent(served) == 0


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (jsonl(model="unpriced"), "no known price"),
        (jsonl(web_search_options={}), "cannot be used under a budget"),
        (jsonl(n=4), "charged its worst case"),
        (jsonl(max_tokens=None), "charged its worst case"),
        (jsonl(model="other"), "No provider lists"),
        (jsonl() + jsonl(model="unpriced"), "Line 3 .* the same on every line"),
        (jsonl() + b"{oops", "Line 3 .* not valid JSON"),
        (jsonl(url="/v1/videos"), "`url` must be one of"),
        (b"\n", "is empty"),
    ],
    ids=range(9),
)
async def test_a_batch_that_could_break_a_rule_is_not_started(start, store, data, words):
    _, ann, _ = await start()
    with pytest.raises(openai.APIStatusError, match=words):
        await submit(ann, data)
    assert not store.batches


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_lines_are_sent_as_the_gateway_would_send_each(start, store, encoding):
    groups = {"smart": GroupConfig(members=(GroupMember(provider="openai", model="m"),))}
    _, _, bob = await start(groups=groups, extensions={"mask_secrets": {}})
    text = f"Caf\u00e9 sk-{'a1' * 12}"
    data = jsonl(model="smart", url="/v1/responses", input=text).decode().replace("\n", "\r\n\r\n")
    await submit(bob, data.encode(encoding), "/v1/responses")
    bodies = [line["body"] for line in store.lines("file-own1")]
    assert [(b["model"], b["store"], b["input"]) for b in bodies] == [
        ("m", False, "Café [redacted]")
    ] * 2


async def test_azure_is_asked_at_its_own_paths(start, store, fake):
    azure = provider("chat", fake, kind="azure", api_key="k", models=("eu-1",))
    _, _, bob = await start(others={"azure": azure})
    batch = await submit(bob, jsonl(model="eu-1", url="/chat/completions"), "/chat/completions")
    await bob.batches.retrieve(batch.id)
    assert [request.path for request in fake.requests] == [
        f"/openai/{path}?api-version=2024-10-21"
        for path in ("files", "batches", "batches/batch_own2")
    ]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_stored_response_is_its_keys_alone(start, fake, stream):
    _, ann, bob = await start("responses")
    fake.script("one", "two")
    if stream:
        async with bob.responses.stream(model="m", input="hi") as events:
            seen = [event async for event in events]
        assert not [e for e in seen if "resp_1" in repr(e) or "msg_1" in repr(e)]
        first = seen[-1].response
    else:
        first = await bob.responses.create(model="m", input="hi")
    reference = [{"type": "item_reference", "id": first.output[0].id}]
    await bob.responses.create(model="m", input=reference, previous_response_id=first.id)
    assert fake.requests[-1].body["previous_response_id"] == "resp_1"
    assert fake.requests[-1].body["input"][0]["id"] == "msg_1"
    fake.routes["/responses/resp_1"] = Raw.json({"id": "resp_1", "output": [{"id": "msg_1"}]})
    fake.routes["/resp_1/input_items"] = Raw.json({"data": [{"id": "msg_1"}], "last_id": "msg_1"})
    again = await bob.responses.retrieve(first.id)
    assert (again.id, again.output[0].id) == (first.id, first.output[0].id)
    items = await bob.responses.input_items.list(first.id, after=first.output[0].id)
    assert items.data[0].id == first.output[0].id
    assert fake.requests[-1].path.endswith("input_items?after=msg_1")

    asked = len(fake.requests)
    for response_id in (first.id, "resp_1"):
        for act in (ann.responses.retrieve, ann.responses.delete, ann.responses.cancel):
            with pytest.raises(openai.NotFoundError):
                await act(response_id)
    for fields in ({"input": "hi", "previous_response_id": first.id}, {"input": reference}):
        for act in (ann.responses.create, ann.responses.compact):
            with pytest.raises(openai.NotFoundError):
                await act(model="m", **fields)
    assert len(fake.requests) == asked
    await bob.responses.delete(first.id)
    assert fake.requests[-1].method == "DELETE"


async def test_a_failure_does_not_give_away_the_providers_id(start, fake):
    _, _, bob = await start("responses")
    fake.script("one", Fail(400, "Previous response resp_1 is too old"), Say("Half", cut=True))
    first = await bob.responses.create(model="m", input="hi")
    with pytest.raises(openai.BadRequestError, match=f"{first.id} is too old"):
        await bob.responses.create(model="m", input="hi", previous_response_id=first.id)
    events = [e async for e in await bob.responses.create(model="m", input="hi", stream=True)]
    assert events[-1].type == "response.failed" and events[-1].response.id == first.id


async def test_ids_are_left_alone_where_nothing_is_kept_apart(start, fake):
    _, _, bob = await start("responses")
    fake.script("one", "two")
    assert (await bob.responses.create(model="m", input="hi", store=False)).id == "resp_1"
    _, anyone, _ = await start("responses", keys=())
    assert (await anyone.responses.create(model="m", input="hi")).id == "resp_1"
    fake.routes["/responses/resp_1"] = Raw.json({"id": "resp_1"})
    assert (await anyone.responses.retrieve("resp_1")).id == "resp_1"
    with pytest.raises(openai.NotFoundError):
        await anyone.responses.retrieve("resp_2")


async def test_compacting_is_priced_and_budgeted(start, fake):
    cheap = Pricing(prompt_cost_per_million=1, completion_cost_per_million=1)
    served, ann, _ = await start("responses", pricing={"m": cheap, "unpriced": PRICE})
    usage = {"input_tokens": 900, "output_tokens": 100}
    fake.routes["/responses/compact"] = Raw.json({"id": "resp_2", "output": [], "usage": usage})
    assert (await ann.responses.compact(model="m", input="hi")).id != "resp_2"
    assert await spent(served) == pytest.approx(0.001)
    with pytest.raises(openai.RateLimitError):
        await ann.responses.compact(model="unpriced", input="hi")


async def test_the_providers_id_for_a_file_works_only_if_no_key_uploaded_it(start, store, fake):
    served, ann, bob = await start()
    await ann.files.create(file=("a.pdf", b"x"), purpose="user_data")
    asked, theirs = len(fake.requests), with_file("file-own1")
    tool = {"type": "code_interpreter", "container": {"type": "auto", "file_ids": ["file-own1"]}}
    parts = [{"role": "user", "content": [{"type": "input_file", "file_id": "file-own1"}]}]
    for attempt in (
        bob.chat.completions.create(model="m", messages=theirs),
        bob.responses.create(model="m", input="hi", tools=[tool], store=False),
        bob.responses.compact(model="m", input=parts),
        submit(bob, jsonl(messages=theirs)),
    ):
        with pytest.raises(openai.NotFoundError, match="This key has no file"):
            await attempt
    escaped = json.dumps({"model": "m", "messages": theirs}).replace("file", r"fil\u0065")
    for path in (CHAT, "/chat/completions", "/openai/deployments/m/chat/completions"):
        reply = await served.http.post(path, data=escaped, headers={"x-api-key": "sk-bob"})
        assert reply.status == 404
    assert len(fake.requests) == asked

    fake.script("read", "quoted")
    await bob.chat.completions.create(model="m", messages=with_file("file-direct"))
    assert fake.requests[-1].body["messages"] == with_file("file-direct")
    quoting = [{"role": "user", "content": json.dumps(theirs)}]
    await bob.chat.completions.create(model="m", messages=quoting)


@pytest.mark.parametrize(
    "fields",
    [
        {"input": "hi", "previous_response_id": "resp_1"},
        {"input": [{"type": "item_reference", "id": "msg_1"}], "store": False},
        {"input": [{"id": "msg_1"}]},
        {"input": "hi", "conversation": "conv_1"},
        {"input": "hi", "conversation": {"id": "conv_1"}, "store": False},
        {"input": "hi", "tools": [{"type": "code_interpreter", "container": "cntr_1"}]},
        {"input": "hi", "tools": [{"type": "shell", "environment": IN_CONTAINER}], "store": False},
        {"input": [{"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1"}]},
    ],
)
async def test_the_providers_id_for_a_response_is_refused_unless_allowed(start, fake, fields):
    served, _, bob = await start("responses", open=True)
    for act in (bob.responses.create, bob.responses.compact, served.openai.responses.create):
        with pytest.raises(openai.NotFoundError, match="raw_response_ids"):
            await act(model="m", extra_body=fields)
    with pytest.raises(openai.NotFoundError):
        await served.openai.responses.retrieve("resp_1")
    assert not fake.requests
    _, _, bob = await start("responses", raw_response_ids=True)
    fake.script("ok")
    await bob.responses.create(model="m", **fields)
    assert fields.items() <= fake.requests[-1].body.items()


async def test_a_conversation_goes_on_under_the_id_that_its_key_was_given(start, fake):
    _, ann, bob = await start("responses", raw_response_ids=True)
    own_id = "conv_" + "0f" * 24
    fake.routes["/responses"] = Raw.json({"id": "resp_1", "conversation": {"id": own_id}})
    first = await bob.responses.create(model="m", input="hi", conversation=own_id)
    assert first.conversation.id != own_id
    await bob.responses.create(model="m", input="more", conversation=first.conversation.id)
    assert fake.requests[-1].body["conversation"] == own_id
    with pytest.raises(openai.NotFoundError):
        await ann.responses.create(model="m", input="hi", conversation=first.conversation.id)


async def test_a_container_is_its_keys_alone_though_the_response_is_not_stored(start, fake):
    _, ann, bob = await start("responses")
    ran = {"type": "code_interpreter_call", "id": "ci_1", "container_id": "sess_1"}
    fake.routes["/responses"] = Raw.json({"id": "resp_1", "output": [ran]})
    tool = {"type": "code_interpreter", "container": {"type": "auto"}}
    first = await bob.responses.create(model="m", input="hi", tools=[tool], store=False)
    tool["container"] = first.output[0].container_id
    await bob.responses.create(model="m", input="more", tools=[tool], store=False)
    assert fake.requests[-1].body["tools"][0]["container"] == "sess_1" != tool["container"]
    with pytest.raises(openai.NotFoundError):
        await ann.responses.create(model="m", input="more", tools=[tool], store=False)
    own_tool = {"type": "function", "name": "f", "parameters": {"default": {"container_id": "a"}}}
    await bob.responses.create(model="m", input="hi", tools=[own_tool])


@pytest.mark.parametrize("stream", [False, True])
async def test_anthropics_container_is_its_keys_alone(start, fake, stream):
    served, _, _ = await start("messages")
    own_id = "container_011" + "Ab3" * 7
    container = {"expires_at": "2027-01-01T00:00:00Z", "skills": [{}], "id": own_id}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "content": []}
    message["usage"] = usage = {"input_tokens": 1, "output_tokens": 1}
    delta = {"stop_reason": "end_turn", "container": container}
    events = [
        {"type": "message_start", "message": message},
        {"type": "message_delta", "delta": delta, "usage": usage},
        {"type": "message_stop"},
    ]
    frames = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
    fake.routes["/messages"] = Raw(frames.encode()) if stream else Raw.json(message | delta)

    async def ask(key, **fields):
        body = {"model": "m", "messages": HELLO, "max_tokens": 9, "stream": stream} | fields
        reply = await served.http.post("/v1/messages", json=body, headers={"x-api-key": key})
        return reply.status, await reply.text()

    _, reply = await ask("sk-bob", tools=[{"type": "code_execution_20250825", "name": "run"}])
    assert own_id not in reply and '"msg_1"' in reply
    (sealed,) = re.findall(r'"(container_crabid1[\w-]+)"', reply)
    for given in (sealed, {"id": sealed}):
        assert sealed in (await ask("sk-bob", container=given))[1]
        assert own_id in json.dumps(fake.requests[-1].body["container"])
    asked = len(fake.requests)
    for given in (sealed, {"id": sealed}, own_id, {"id": own_id}):
        assert (await ask("sk-ann", container=given))[0] == 404
    assert len(fake.requests) == asked


async def test_a_tool_call_keeps_an_id_that_looks_like_a_containers(start, fake):
    served, _, _ = await start("messages")
    arguments = {"id": "container_1410901177871_0001_01_000005"}
    call = {"type": "tool_use", "id": "toolu_1", "name": "yarn_logs", "input": arguments}
    message = {"type": "message", "container": None, "content": [call], "stop_reason": "tool_use"}
    fake.routes["/messages"] = Raw.json(message)
    tools = [{"type": "bash_20250124", "name": "bash"}]
    reply = await served.post("messages", headers={"x-api-key": "sk-bob"}, tools=tools)
    assert (await reply.json())["content"][0]["input"] == arguments


async def test_a_batch_that_nobody_asks_about_is_settled(start, store, monkeypatch):
    monkeypatch.setattr("crabllm.server.running.BATCH_CHECK_INTERVAL_S", 0.01)
    served, ann, _ = await start()
    await submit(ann.with_options(default_headers={"x-crabllm-tags": "nightly"}))
    store.finish(*store.batches, *[{"completion_tokens": 100}] * 2)

    async def is_settled():
        return await spent(served) == pytest.approx(0.1)

    await eventually(is_settled)
    (row,) = await report(served.http, "/v1/admin/spending?by=key,tag")
    assert (row["key"], row["tag"], row["cost_usd"]) == ("ann", "nightly", 0.1)
    assert len([file async for file in ann.files.list(purpose="batch_output")]) == 1


async def test_a_batch_that_cannot_be_checked_is_given_up_and_then_forgotten(start, store, fake):
    served, ann, _ = await start()
    await submit(ann)
    del fake.routes["/batches/batch_own2"]
    storage, states = served.gateway.storage, []
    now = storage.clock()
    for months in range(3):
        storage.clock = lambda months=months: now + months * (KEPT_S + 60)
        await check_all(served.gateway)
        batches = await report(served.http, "/v1/admin/batches")
        states.append([(batch["status"], batch["cost_usd"]) for batch in batches])
    assert states == [[("running", None)], [("expired", 0.6)], []]
    assert not [name for name in await storage.documents() if name.startswith("batch/")]


async def test_crabctl_lists_files_and_batches(start, store):
    served, ann, bob = await start()
    await submit(ann)
    await bob.files.create(file=("b.pdf", b"x"), purpose="user_data")
    row = (await crabctl(served, "batches")).output.splitlines()[1].split()
    assert row[2:] == ["ann", "openai", "batch_own2", "m", "2", "running", "$0.6000", "-"]
    files = json.loads((await crabctl(served, "files", "--key", "b", "--json")).output)
    assert [(file["key"], file["filename"]) for file in files] == [("b", "b.pdf")]


@pytest.mark.outside
async def test_the_dashboard_lists_files_and_batches(start, store):
    from playwright.async_api import expect

    served, ann, _ = await start()
    await submit(ann)
    async with browsing() as page:
        await page.goto(f"{served.url}/dash#code={TOKEN}")
        await go(page, "Batches")
        await expect(page.get_by_role("main")).to_contain_text("Up to $0.60")
        await expect(page.get_by_role("main")).to_contain_text("in.jsonl")


async def test_a_batch_that_may_have_started_unseen_is_charged(start, store, fake):
    served, ann, _ = await start()

    def hang_up(received):
        raise ConnectionResetError

    fake.routes["/batches"] = hang_up
    with pytest.raises(openai.InternalServerError):
        await submit(ann)
    assert await spent(served) == pytest.approx(0.6)
    assert [row["cost_usd"] for row in await report(served.http, "/v1/usage")] == [0.6]


async def test_a_batch_whose_file_is_out_of_reach_costs_nothing(start, store):
    served, ann, _ = await start()
    file = await ann.files.create(file=("in.jsonl", jsonl()), purpose="batch")
    config = served.gateway.config
    served.gateway.configure(replace(config, providers={"other": config.providers["openai"]}))
    with pytest.raises(openai.NotFoundError, match="can no longer reach"):
        await ann.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h")
    assert await spent(served) == 0


async def test_a_shared_cache_gives_no_key_anothers_ids(start, fake):
    _, ann, bob = await start("responses", extensions={"cache": {"shared": True}})
    fake.script("one", "two")
    ask = {"model": "m", "input": "hi", "max_output_tokens": 16}
    first, again, other = [(await each.responses.create(**ask)).id for each in (bob, bob, ann)]
    assert first == again != other
