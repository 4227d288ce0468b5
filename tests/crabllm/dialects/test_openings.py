"""A body whose opening is known reads exactly as one that is decoded whole."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crabllm import GatewayError
from crabllm.calls.hidden_input import hidden_in_body
from crabllm.dialects import openings
from crabllm.dialects.chat.client import CLIENT as CHAT
from crabllm.dialects.openings import ContinuedBody, OpeningStore
from crabllm.dialects.request_body import RequestBody

FILLER = "x" * 6000
PICTURE = {"type": "image_url", "image_url": {"url": "https://a.example"}}
ITEMS = [
    {"role": "user", "content": FILLER},
    {"role": "assistant", "content": f'{FILLER} é ], "messages": [1,'},
    {"role": "user", "content": [{"type": "text", "text": FILLER}, PICTURE]},
    {"role": "user", "content": f"needle {FILLER}"},
    7,
]
LONG = [ITEMS[0], ITEMS[1]] * 4
STYLES = [{}, {"separators": (",", ":")}, {"indent": 1}, {"separators": (" , ", " : ")}]
ENDINGS = [
    lambda text: text,
    lambda text: text + " \n",
    lambda text: text[:-1],
    lambda text: text[:-1] + ', "model": "other", "stream": true}',
    lambda text: text[:-1] + ', "messages": [{"role": "user", "content": "only"}]}',
    lambda text: text[:-1] + ', "messages": null}',
    lambda text: text[:-1] + ', "max_tokens": -1}',
    lambda text: text[:-1] + ', "a": "\udcff"}',
]


def encoded(items, **fields):
    return json.dumps({"model": "m", "messages": items, **fields}).encode()


def read(store, data, key="ann"):
    return store.read((key, "chat"), data, CHAT.checks, "messages")


def store_with(*bodies, keys=("ann",)):
    store = OpeningStore()
    for key in keys:
        for data in bodies * 2:
            read(store, data, key)
    return store


def seen(read_body):
    try:
        body = read_body()
    except GatewayError as error:
        return error.message
    fields = [(name, bytes(value)) for name, value in body.fields.items()]
    hidden = hidden_in_body(body, "messages")
    found = body.holds(b"needle"), "the whole window" if hidden.unsized else hidden.pictures
    return body.data, body.model, body.streamed, fields, found, body.patched("renamed")


@given(data=st.data(), style=st.sampled_from(STYLES), has_decoy=st.booleans())
def test_growing_cutting_and_breaking_read_as_without_it(data, style, has_decoy):
    store, items = OpeningStore(), list(LONG)
    for _ in range(8):
        kept = len(items) - data.draw(st.integers(0, min(len(items), 6)))
        items = items[:kept] + data.draw(st.lists(st.sampled_from(ITEMS), max_size=8))
        decoy = {"metadata": {"messages": items}} if has_decoy else {}
        whole = {"model": "m", **decoy, "messages": items, "top_p": 1}
        text = data.draw(st.sampled_from(ENDINGS))(json.dumps(whole, ensure_ascii=False, **style))
        sent = text.encode(errors="surrogateescape")
        expected = seen(lambda sent=sent: RequestBody(sent, CHAT.checks))
        assert seen(lambda sent=sent: read(store, sent)) == expected


@pytest.mark.parametrize("style", STYLES)
def test_only_the_recent_messages_are_decoded_again(style):
    store = OpeningStore()
    for count in range(8, 40, 2):
        data = json.dumps({"messages": (LONG * 5)[:count], "model": "m"}, **style).encode()
        body = read(store, data)
        assert count <= 10 or len(body.rest.data) < 10 * len(FILLER)
    assert len(body.opening.items) >= 28


def test_a_comma_before_the_end_of_the_history_is_still_refused():
    store = store_with(encoded(LONG))
    with pytest.raises(GatewayError, match="not valid JSON"):
        read(store, encoded(LONG[:4]).replace(b"}]}", b"}, ]}"))


def test_conversations_with_the_same_first_messages_are_told_apart():
    bodies = [encoded([*LONG, {"role": "user", "content": str(n)}, *LONG]) for n in (5, 1, 9, 3)]
    store = store_with(*bodies)
    assert len({read(store, data).opening for data in bodies}) == len(bodies)


def test_a_request_that_has_come_only_once_is_not_kept():
    store = OpeningStore()
    kept = [isinstance(read(store, encoded(LONG)), ContinuedBody) for _ in range(3)]
    assert kept == [False, False, True]


def test_no_key_is_given_the_opening_of_another():
    store = store_with(encoded(LONG), keys=["bob"])
    assert not isinstance(read(store, encoded(LONG), "ann"), ContinuedBody)
    assert isinstance(read(store, encoded(LONG), "bob"), ContinuedBody)


def test_the_conversation_that_was_used_longest_ago_makes_room(monkeypatch):
    monkeypatch.setattr(openings, "CAPACITY_BYTES", 110_000)
    data = encoded(LONG)
    store = store_with(data, keys="abcdae")
    assert isinstance(read(store, data, "a"), ContinuedBody)
    assert not isinstance(read(store, data, "b"), ContinuedBody)


def test_a_history_of_tiny_items_is_not_kept():
    data = encoded([1] * 50_000)
    assert not isinstance(read(store_with(data), data), ContinuedBody)
