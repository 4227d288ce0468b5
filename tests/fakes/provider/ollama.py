"""Ollama's `/api/chat`, and what it says of its models."""

import json

from tests.fakes.provider.script import Raw, pieces, require, spoken

DEFAULT_WINDOW = 4096


def check(body):
    for message in body["messages"]:
        require(isinstance(message["content"], str), "json: cannot unmarshal into type string")
        for call in message.get("tool_calls", ()):
            is_object = isinstance(call["function"]["arguments"], dict)
            require(is_object, "Value looks like object, but can't find closing '}' symbol")
    # Unless told not to, it drops the oldest messages and answers 200. A word is a token here.
    words = sum(len(message["content"].split()) for message in body["messages"])
    fits = words <= body.get("options", {}).get("num_ctx", DEFAULT_WINDOW)
    require(fits or body.get("truncate", True), "the input length exceeds the context length")
    is_plain = "plain" in body["model"]
    require(not (is_plain and body.get("think")), f'"{body["model"]}" does not support thinking')


def stream(say):
    def line(**message):
        message = {"role": "assistant", "content": "", **message}
        return json.dumps({"message": message, "done": False}).encode() + b"\n"

    yield from (line(thinking=piece) for piece in pieces(say.thinking))
    yield from (line(content=piece) for piece in spoken(say))
    yield from (line(tool_calls=[call]) for call in calls(say))
    if say.error:
        yield json.dumps({"error": say.error}).encode() + b"\n"
    elif not say.cut:
        last = {"message": {"role": "assistant", "content": ""}, **ending(say)}
        yield json.dumps(last).encode() + b"\n"


def whole(say):
    message = {"role": "assistant", "content": say.text, "thinking": say.thinking}
    return {"message": message | {"tool_calls": calls(say)}, **ending(say)}


def calls(say):
    return [
        {"id": c.id, "function": {"index": n, "name": c.name, "arguments": json.loads(c.arguments)}}
        for n, c in enumerate(say.calls)
    ]


def ending(say):
    return {
        "done": True,
        "done_reason": "length" if say.truncated else "stop",
        "prompt_eval_count": say.prompt_tokens,
        "eval_count": say.output_tokens,
    }


def describe(fake, *, trained=131_072, served=DEFAULT_WINDOW, **shown):
    """Has `fake` tell of its models. One is listed as running only once it has been loaded."""
    loaded = []

    def load(received):
        loaded.append({"name": f"{received.body['model']}:latest", "context_length": served})
        return Raw.json({"done": True, "done_reason": "load"})

    info = {"general.architecture": "llama", "llama.context_length": trained}
    fake.routes["/api/show"] = Raw.json({"model_info": info, **shown})
    fake.routes["/api/ps"] = lambda _: Raw.json({"models": loaded})
    fake.routes["/api/generate"] = load


def embed(received, window=256):
    """`/api/embed`. A vector counts the crabs and the other words that were read."""
    texts = [text.split() for text in received.body["input"]]
    if not received.body.get("truncate", True) and max(map(len, texts)) > window:
        return Raw(
            b'{"error": "the input length exceeds the context length"}',
            "application/json",
            status=400,
        )
    read = [words[:window] for words in texts]
    vectors = [[words.count("crab"), len(words) - words.count("crab")] for words in read]
    return Raw.json({"embeddings": vectors, "prompt_eval_count": sum(map(len, read))})
