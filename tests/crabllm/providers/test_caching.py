"""A named conversation is cached wherever the provider must be asked to."""

import json

import pytest
from msgspec.structs import replace

from crabllm import Media, Message, ProviderConfig, Request, Text, ToolCall, ToolResult, Usage
from crabllm.dialects.request_adapter import RequestAdapter
from crabllm.providers import Resources, make_provider
from tests.crabllm.served import provider
from tests.fakes import provider as fakes
from tests.fakes.provider import Fail, Raw
from tests.fakes.provider.script import without_marks

BEDROCK = {"region": "us-east-1", "api_key": "k"}
CLAUDE = ("bedrock", BEDROCK, "us.anthropic.claude-sonnet-4-5-20250929-v1:0")
NOVA = ("bedrock", BEDROCK, "us.amazon.nova-pro-v1:0")
GEMINI = ("openrouter", {}, "google/gemini-2.5-pro")
ANTHROPIC = ("anthropic", {}, "claude-sonnet-4-5")
OPENAI = ("openai", {}, "gpt-5")
MARKED = [
    CLAUDE,
    ("other", {"base_url": "https://llm.example/anthropic"}, "m"),
    ("anthropic", {"base_url": "https://llm.example"}, "m"),
    ("openrouter", {}, "anthropic/claude-sonnet-4.5"),
    ("openrouter", {}, "qwen/qwen3-coder-plus"),
    ("qwen", {}, "qwen-plus"),
    ("other", {"base_url": "https://dashscope.aliyuncs.com/compatible-mode/v1"}, "qwen3-max"),
]


def history(steps):
    messages = [Message("user", (Text("Look."), Text("<ask>")))]
    for n in range(steps):
        messages.append(Message("assistant", (ToolCall(f"c{n}", "read", "{}"),)))
        messages.append(Message("tool", (ToolResult(f"c{n}", (Text(f"<result {n}>"),)),)))
    return tuple(messages)


@pytest.fixture
def sent(tmp_path):
    def encode(where, messages, *, cache_enabled=True, **fields):
        name, settings, model = where
        config = ProviderConfig(cache_enabled=cache_enabled, **settings)
        made = make_provider(name, config, Resources(tmp_path))
        fields = {"system": (Text("<head>"),), "conversation": "c", **fields}
        request, target = Request(model=model, messages=messages, **fields), made.target(model)
        fitted = RequestAdapter(request, target, made.dialect).request
        body = json.loads(made.dialect.encode(fitted, target))
        getattr(fakes, made.dialect.name).check(body)
        return body

    return encode


def marked(body):
    """The last <label> before each mark."""
    prompt = json.dumps([body.get("system"), body["messages"]])
    *pieces, _ = prompt.replace("cachePoint", "cache_control").split("cache_control")
    return [piece.rpartition("<")[2].partition(">")[0] for piece in pieces]


@pytest.mark.parametrize("where", MARKED, ids=lambda where: f"{where[0]}:{where[2]}")
def test_the_head_and_the_ends_of_the_last_two_requests_are_marked(sent, where):
    bodies = [sent(where, history(steps)) for steps in range(3)]
    assert [marked(body) for body in bodies] == [
        ["head", "ask"],
        ["head", "ask", "result 0"],
        ["head", "result 0", "result 1"],
    ]
    assert "cache_control" not in bodies[0]
    first, second, third = (json.dumps(without_marks(body["messages"])) for body in bodies)
    assert second.startswith(first[:-1])
    assert third.startswith(second[:-1])


def test_anthropic_moves_the_mark_itself_and_openai_takes_a_key(sent):
    body = sent(ANTHROPIC, history(2))
    assert (marked(body), body["cache_control"]) == (["head"], {"type": "ephemeral"})
    assert sent(OPENAI, history(2))["prompt_cache_key"] == "c"


@pytest.mark.parametrize("where", [*MARKED, NOVA, GEMINI, ANTHROPIC, OPENAI])
@pytest.mark.parametrize("off", [{"cache_enabled": False}, {"conversation": ""}])
def test_nothing_is_asked_for_when_it_is_off_or_unnamed(sent, where, off):
    assert "cache" not in json.dumps(sent(where, history(9), **off))


@pytest.mark.parametrize(
    "where",
    [
        ("bedrock", BEDROCK, "meta.llama3-3-70b-instruct-v1:0"),
        ("bedrock", BEDROCK, "anthropic.claude-3-haiku-20240307-v1:0"),
        ("openrouter", {}, "openai/gpt-5"),
        ("groq", {}, "qwen/qwen3-32b"),
    ],
)
def test_a_model_that_takes_no_marks_gets_none(sent, where):
    assert "cache" not in json.dumps(sent(where, history(2)))


def test_geminis_mark_rests_between_moves(sent):
    ends = [marked(sent(GEMINI, history(steps)))[-1] for steps in range(12)]
    assert ends == ["head"] * 5 + ["result 3"] * 5 + ["result 8"] * 2


def test_bedrock_gets_no_mark_beside_novas_results_or_after_a_document(sent):
    assert marked(sent(NOVA, (*history(2), Message.of("user", "<more>")))) == ["head", "ask"]
    asked = Message("user", (Text("<ask>"), Media("application/msword", "AAAA")))
    content = sent(CLAUDE, (asked,))["messages"][0]["content"]
    assert [next(iter(part)) for part in content] == ["text", "cachePoint", "document"]


@pytest.mark.parametrize("where", MARKED[:4])
def test_a_callers_marks_stay_and_ours_come_only_after_them(sent, where):
    def own(count):
        return tuple(Text(f"<own {n}>", "1h") for n in range(count))

    assert marked(sent(where, history(2), system=own(3))) == ["own 0", "own 1", "own 2", "result 1"]
    assert marked(sent(where, history(2), system=own(4))) == [f"own {n}" for n in range(4)]
    *earlier, last = history(2)
    ending = Message("tool", (replace(last.blocks[0], cache="1h"),))
    body = sent(where, (*earlier, ending))
    assert (marked(body), json.dumps(body).count('"1h"')) == (["result 1"], 1)


@pytest.mark.parametrize(
    "refusal",
    [
        Fail(400, "#/messages/0/content/1: extraneous key [cachePoint] is not permitted"),
        Fail(403, "You invoked an unsupported model or your request did not allow prompt caching."),
    ],
)
async def test_a_model_that_refuses_marks_is_asked_without_from_then_on(serve, fake, refusal):
    served = await serve({"up": provider("converse", fake)})
    fake.script(refusal, "ok", "ok")
    for _ in range(2):
        await served.ask("chat", model=NOVA[2], prompt_cache_key="c")
    assert [b"cachePoint" in request.raw for request in fake.requests] == [True, False, False]


@pytest.mark.parametrize(
    ("counts", "usage"),
    [
        (
            {"prompt_tokens_details": {"cached_tokens": 60, "cache_creation_input_tokens": 30}},
            Usage(input=10, cache_read=60, cache_write=30),
        ),
        ({"cached_tokens": 60}, Usage(input=40, cache_read=60)),
    ],
    ids=["qwen", "kimi"],
)
async def test_cached_tokens_are_counted_under_their_other_names(serve, fake, counts, usage):
    served = await serve({"up": provider("chat", fake)})
    choices = [{"message": {"content": "ok"}}]
    fake.script(Raw.json({"choices": choices, "usage": {"prompt_tokens": 100, **counts}}))
    await served.post("messages")
    assert (await served.outcomes.get()).usage == usage
