"""Budgets hold for input that a request does not show, and for the tools that a provider runs."""

import asyncio
import base64
import json

import pytest

from crabllm import Pricing
from crabllm.catalog import ModelInfo
from crabllm.catalog.lookup import look_up
from crabllm.config import KeyConfig
from tests.crabllm.served import HELLO, provider
from tests.crabllm.team import TOKEN, report
from tests.fakes.provider import Raw, Say
from tests.fakes.provider.script import sse

PRICE = Pricing(prompt_cost_per_million=3, completion_cost_per_million=15)
KEY = {"authorization": "Bearer sk-ann"}
LIMITS = {"chat": "max_tokens", "messages": "max_tokens", "responses": "max_output_tokens"}
PDF = base64.b64encode(b"%PDF-" + bytes(150_000)).decode()
PDF_URL = f"data:application/pdf;base64,{PDF}"
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def saying(part):
    return {"history": [{"role": "user", "content": [part]}]}


def document(**source):
    return {"type": "document", "source": source}


INLINE_PDF = document(type="base64", media_type="application/pdf", data=PDF)
IN_A_RESULT = {"type": "tool_result", "tool_use_id": "a", "content": [INLINE_PDF]}
HIDDEN = {
    "chat file id": ("chat", saying({"type": "file", "file": {"file_id": "f"}})),
    "chat PDF": ("chat", saying({"type": "file", "file": {"file_data": PDF_URL}})),
    "chat picture": (
        "chat",
        saying({"type": "image_url", "image_url": {"url": "https://a.example"}}),
    ),
    "chat audio id": ("chat", {"history": [{"role": "assistant", "audio": {"id": "a"}}, *HELLO]}),
    "chat search": ("chat", {"web_search_options": {}}),
    "messages file id": ("messages", saying(document(type="file", file_id="f"))),
    "messages URL": ("messages", saying(document(type="url", url="https://a.example"))),
    "messages PDF": ("messages", saying(INLINE_PDF)),
    "messages PDF in a result": ("messages", saying(IN_A_RESULT)),
    "responses file id": ("responses", saying({"type": "input_file", "file_id": "f"})),
    "responses reference": ("responses", {"history": [{"id": "msg_1"}]}),
    "responses previous": ("responses", {"previous_response_id": "resp_1"}),
    "responses conversation": ("responses", {"conversation": "conv_1"}),
    "responses stored prompt": ("responses", {"prompt": {"id": "pmpt_1"}}),
}
ROUTES = {"chat": "/chat/completions", "messages": "/messages", "responses": "/responses"}


def billing(dialect, tokens, **more):
    names = ("prompt", "completion") if dialect == "chat" else ("input", "output")
    usage = {f"{names[0]}_tokens": tokens, f"{names[1]}_tokens": 0} | more.pop("usage", {})
    return Raw.json({"id": "a", "usage": usage, **more})


@pytest.fixture
def budgeted(serve, fake, catalog):
    async def budgeted(dialect, budget=1, window=200_000, price=PRICE):
        catalog["m"] = ModelInfo(window=window)
        key = KeyConfig(name="ann", key="sk-ann", budget=budget)
        providers = {"up": provider(dialect, fake)}
        return await serve(
            providers, keys=(key,), pricing={"m": price}, admin_token=TOKEN, raw_response_ids=True
        )

    return budgeted


async def post(served, client, **fields):
    reply = await served.post(client, headers=KEY, **{LIMITS[client]: 100}, **fields)
    return reply.status, await reply.text()


async def spent(served):
    (budget,), used = [await report(served.http, f"/v1/{name}") for name in ("budget", "usage")]
    assert budget["spent_usd"] == pytest.approx(sum(row["cost_usd"] for row in used))
    return budget["spent_usd"]


@pytest.mark.parametrize("window", [200_000, None], ids=["known window", "unknown window"])
@pytest.mark.parametrize("name", HIDDEN)
async def test_forty_calls_with_hidden_input_stay_within_one_dollar(budgeted, fake, name, window):
    client, fields = HIDDEN[name]
    fake.routes[ROUTES[client]] = billing(client, 100_000)
    served = await budgeted(client, window=window)
    replies = await asyncio.gather(*(post(served, client, **fields) for _ in range(40)))
    statuses = [status for status, _ in replies]
    assert 1 <= statuses.count(200) <= 3 and set(statuses) == {200, 429}
    assert await spent(served) <= 1


async def test_a_pdf_that_is_translated_is_held_the_same_way(budgeted, fake):
    fake.aside = lambda received: Say("ok", prompt_tokens=100_000)
    served, fields = await budgeted("messages"), HIDDEN["chat PDF"][1]
    replies = await asyncio.gather(*(post(served, "chat", **fields) for _ in range(10)))
    assert [status for status, _ in replies].count(200) == 2
    assert "a file or a stored conversation may fill the model's window" in max(replies)[1]


async def test_a_request_for_the_long_window_is_held_for_it(budgeted):
    served = await budgeted("messages")
    headers = KEY | {"anthropic-beta": "context-1m-2025-08-07"}
    assert (await served.post("messages", headers=headers, **saying(INLINE_PDF))).status == 429


@pytest.mark.parametrize(
    "fields",
    [
        saying({"type": "text", "text": '{"type": "document", "file_id": "f"}'}),
        saying(document(type="text", media_type="text/plain", data="Short.")),
        saying({"type": "tool_use", "id": "a", "name": "f", "input": {"type": "document"}}),
        {"tools": [{"type": "bash_20250124", "name": "bash"}, {"name": "f", "input_schema": {}}]},
    ],
    ids=["words about a file", "a text document", "a call's arguments", "the client's own tools"],
)
async def test_what_the_body_shows_needs_only_a_small_budget(budgeted, fake, fields):
    fake.routes["/messages"] = billing("messages", 10)
    assert (await post(await budgeted("messages", 0.01), "messages", **fields))[0] == 200


async def test_a_hosted_search_that_cannot_be_afforded_is_refused(budgeted, fake):
    status, text = await post(await budgeted("messages", 0.10), "messages", tools=[SEARCH])
    assert (status, fake.requests) == (429, [])
    assert "hosted tool" in text


@pytest.mark.parametrize(
    ("budget", "asked", "sent"), [(1, None, 1), (5, 8, 4), (100, 3, 3), (100, None, 10)]
)
async def test_a_hosted_search_is_limited_and_its_fees_are_charged(
    budgeted, fake, budget, asked, sent
):
    searches = {"server_tool_use": {"web_search_requests": sent}}
    fake.routes["/messages"] = billing("messages", 200_000, usage=searches)
    served = await budgeted("messages", budget)
    tool = SEARCH | {"max_uses": asked} if asked else SEARCH
    assert (await post(served, "messages", tools=[tool]))[0] == 200
    assert fake.requests[0].body["tools"] == [SEARCH | {"max_uses": sent}]
    assert await spent(served) == pytest.approx(0.6 + sent * 0.01)


@pytest.mark.parametrize("stream", [False, True])
async def test_openai_s_hosted_tools_are_limited_and_charged_too(budgeted, fake, stream):
    output = [{"type": kind} for kind in ("web_search_call", "web_search_call", "file_search_call")]
    whole = billing("responses", 1000, output=output, status="completed")
    event = {"type": "response.completed", "response": json.loads(whole.body)}
    fake.routes["/responses"] = Raw(sse(event)) if stream else whole
    served = await budgeted("responses", 5)
    await post(served, "responses", tools=[{"type": "web_search"}], stream=stream)
    assert fake.requests[0].body["max_tool_calls"] == 4
    assert await spent(served) == pytest.approx(0.003 + 0.02 + 0.0025)


@pytest.mark.parametrize(
    ("client", "fields"),
    [
        ("messages", {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}),
        ("messages", {"mcp_servers": [{"type": "url", "url": "https://a.example", "name": "a"}]}),
        ("responses", {"tools": [{"type": "image_generation"}]}),
        ("responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        ("responses", {"background": True}),
        ("chat", {"plugins": [{"id": "web"}]}),
    ],
)
async def test_what_has_no_worst_case_is_refused_only_under_a_budget(
    budgeted, fake, client, fields
):
    fake.routes[ROUTES[client]] = billing(client, 10)
    status, text = await post(await budgeted(client, 1000), client, **fields)
    assert status == 400 and "cannot be used under a budget" in text
    assert (await post(await budgeted(client, None), client, **fields))[0] == 200


@pytest.mark.parametrize(
    ("fields", "cost"),
    [({"previous_response_id": "resp_1"}, 0.6), ({"tools": [{"type": "web_search"}]}, 0)],
    ids=["a stored conversation", "a search that was not used"],
)
async def test_a_stream_that_ends_before_its_usage_is_charged_for_what_it_hid(
    budgeted, fake, fields, cost
):
    fake.routes["/responses"] = Raw(sse({"type": "response.output_text.delta", "delta": "Hi"}))
    served = await budgeted("responses")
    await post(served, "responses", stream=True, **fields)
    assert await spent(served) == pytest.approx(cost, abs=0.001)


def test_the_catalog_has_the_fees():
    price = look_up("openai", "gpt-4o").price(0)
    assert price.web_search_cost_per_thousand > price.file_search_cost_per_thousand > 0


@pytest.mark.parametrize("name", ["chat file id", "messages URL", "responses file id"])
async def test_a_file_early_in_a_long_conversation_is_held_at_every_step(budgeted, fake, name):
    client, fields = HIDDEN[name]
    fake.routes[ROUTES[client]] = billing(client, 1)
    served = await budgeted(client, budget=0.5)
    talk = [{"role": role, "content": "x" * 3000} for role in ("assistant", "user") * 6]
    for step in range(3):
        later = talk + talk[: 2 * step]
        assert (await post(served, client, history=HELLO + later))[0] == 200
        status, said = await post(served, client, history=fields["history"] + later)
        assert status == 429 and "may fill the model's window" in said
