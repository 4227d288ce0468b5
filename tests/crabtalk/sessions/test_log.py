import errno
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crabllm import Media, Message, Opaque, Signature, Text, Thinking, ToolCall, ToolResult
from crabtalk.config.formats import NewerFormat
from crabtalk.sessions.log import SessionLog
from crabtalk.sessions.records import Header, MessageAdded, decode, encode

HEADER = Header(agent="crab", created_by="user", id=1, format=1)
text = st.text(max_size=8)
signatures = st.none() | st.builds(Signature, text, text)
parts = st.builds(Text, text) | st.builds(Media, text, text)
blocks = st.one_of(
    parts,
    st.builds(Thinking, text, signatures),
    st.builds(ToolCall, text, text, text, signatures),
    st.builds(Opaque, text, st.dictionaries(text, text, max_size=2)),
)
results = st.builds(ToolResult, text, st.lists(parts, max_size=2).map(tuple), st.booleans())
messages = st.one_of(
    st.builds(
        Message, st.sampled_from(["user", "assistant"]), st.lists(blocks, max_size=4).map(tuple)
    ),
    st.builds(Message, st.just("tool"), st.tuples(results)),
)


@given(messages)
def test_a_message_is_stored_without_loss(message):
    assert decode(encode(MessageAdded(message))) == MessageAdded(message)


def test_a_plain_message_is_a_plain_line():
    message = Message("assistant", (Text("hi"), ToolCall("1", "read", "{}")))
    call = {"id": "1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    expected = {"role": "assistant", "content": "hi", "tool_calls": [call]}
    assert json.loads(encode(MessageAdded(message))) == expected


@given(st.lists(messages, min_size=1, max_size=4), st.data())
def test_a_log_cut_at_any_byte_keeps_its_whole_lines_and_takes_more(tmp_path_factory, said, data):
    lines = [encode(HEADER), *(encode(MessageAdded(message)) for message in said)]
    whole = b"".join(lines)
    cut = data.draw(st.integers(0, len(whole)))
    path = tmp_path_factory.mktemp("log") / "s.jsonl"
    path.write_bytes(whole[:cut])
    kept = [m for n, m in enumerate(said, 2) if len(b"".join(lines[:n])) - 1 <= cut]

    SessionLog(path).append(MessageAdded(Message.of("user", "after")))
    reopened = SessionLog(path)
    assert reopened.transcript.history == [*kept, Message.of("user", "after")]
    assert not reopened.bad_lines


def test_bad_lines_are_reported_and_kept_and_unknown_records_skipped(tmp_path):
    path = tmp_path / "s.jsonl"
    middle = (
        b'{"role":"user","content":7}\n\xff\n{"record":"future"}\n{"role":"user","content":"a"}\n'
    )
    path.write_bytes(encode(HEADER) + middle + b'{"role":"us')
    log = SessionLog(path)
    assert (log.bad_lines, log.transcript.history) == ([2, 3, 6], [Message.of("user", "a")])
    log.append(MessageAdded(Message.of("user", "b")))
    assert middle in path.read_bytes()
    assert path.with_suffix(".damaged").read_bytes() == b'{"role":"us\n'


def test_a_newer_format_is_refused(tmp_path):
    path = tmp_path / "s.jsonl"
    path.write_text('{"agent":"crab","created_by":"user","format":2}\n')
    with pytest.raises(NewerFormat, match="Upgrade"):
        SessionLog(path)


async def test_after_a_failed_fsync_no_sync_succeeds_until_the_data_is_on_disk(
    tmp_path, monkeypatch
):
    log = SessionLog.create(tmp_path / "s.jsonl", HEADER)
    await log.sync()
    synced = log.path.read_bytes()
    log.append(MessageAdded(Message.of("user", "pay the bill")))
    whole = log.path.read_bytes()

    def lose_the_pages(descriptor):
        log.path.write_bytes(synced.ljust(len(whole), b"\0"))
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lose_the_pages)
        for _ in range(2):
            with pytest.raises(OSError, match=r"Input/output error.*s\.jsonl"):
                await log.sync()
    await log.sync()
    assert log.path.read_bytes() == whole
