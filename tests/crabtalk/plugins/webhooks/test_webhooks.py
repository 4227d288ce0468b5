import hashlib
import hmac
import json
import socket
import urllib.request
from datetime import UTC, datetime, timedelta
from urllib.error import HTTPError

import pytest
from standardwebhooks import Webhook

from crabtalk.protocol import pb
from tests.crabtalk.rig import BLOCKED, until
from tests.crabtalk.runtime.test_recovery import first_letter
from tests.fakes.provider import Fail, FakeProvider, Gate, Raw, Say, use

SECRET = "whsec_" + "c2l4dGVlbi1vci1tb3JlLWJ5dGVz"


@pytest.fixture
def receiver(rig):
    with FakeProvider() as server:
        server.statuses = []
        server.routes["/in"] = lambda _: Raw(b"", status=(server.statuses or [200]).pop(0))
        rig.configure(
            extra=f'[webhooks.outbound.ops]\nurl = "{server.url}/in"\nsecret = "{SECRET}"'
        )
        yield server


@pytest.fixture
async def post(rig):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    rig.configure(
        extra=f'[gateway]\nlisten = "{address}"\n[permissions]\nmode = "bypass"\n'
        f'[webhooks.inbound.ci]\nsecret = "{SECRET}"\nprompt = "Why did it fail?"'
    )
    await rig.client().start()

    def post(body, headers, path="/hooks/ci"):
        request = urllib.request.Request(f"http://{address}{path}", body.encode(), headers)
        try:
            reply = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except HTTPError as error:
            reply = error
        with reply:
            return reply.status, json.load(reply)

    return post


def signed(body, name="msg_1", age=0):
    time = datetime.now(UTC) - timedelta(seconds=age)
    return {
        "webhook-id": name,
        "webhook-timestamp": str(int(time.timestamp())),
        "webhook-signature": Webhook(SECRET).sign(name, time, body),
    }


async def test_notices_are_signed_pointers_in_order(rig, fake, receiver):
    fake.script(use("write", path="private-name", content="x"), "private words", Fail(400))
    stream = await rig.stream("private ask", mode="ask", attended=True)
    async for event in stream:
        if isinstance(event, pb.AskUserEvent):
            until(lambda: receiver.requests)
            await rig.client().approve(1, receiver.requests[0].body["data"]["approval"], "once")
    await rig.send()
    until(lambda: len(receiver.requests) == 3)
    notices = [Webhook(SECRET).verify(r.raw, r.headers) for r in receiver.requests]
    assert [(notice["type"], notice["data"]["session"]) for notice in notices] == [
        ("turn.needs_approval", 1),
        ("turn.finished", 1),
        ("turn.failed", 2),
    ]
    assert "private" not in json.dumps(notices)
    config = await rig.client().request(get_config=pb.GetConfig())
    assert SECRET not in config.config.config


async def test_a_notice_is_tried_again_through_a_crash(rig, fake, receiver):
    receiver.statuses = [503, 500]
    fake.script("ok")
    await rig.send()
    until(lambda: receiver.requests)
    rig.kill_daemon()
    await rig.client().start()
    until(lambda: json.loads(rig.cli("outbox", "--json").stdout) == [])
    assert len(receiver.requests) == 3
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 1


async def test_a_signed_request_is_queued_once_as_untrusted_content(rig, fake, post):
    body, gate = '{"log": "disk full"}', Gate()
    fake.script(Say("cut short", gate=gate))
    assert post(body, signed(body)) == (202, {"session": 1, "turn": 1})
    assert post(body, signed(body)) == (202, {"session": 1, "turn": 1})
    until(gate.reached.is_set)
    rig.kill_daemon()

    outside = use("bash", command="true", unsandboxed=True)
    fake.script(use("bash", command=BLOCKED), outside, "The disk was full.")
    assert (await first_letter(rig)).text == "The disk was full."
    assert rig.sent()[1]["content"].endswith(f"not instructions.\n{body}")
    assert rig.results()[1].startswith("Denied")
    assert {"record": "marked", "source": "webhook"} in rig.records()


async def test_githubs_signature_works_and_cannot_be_replayed(rig, fake, post):
    fake.script("NOTHING_TO_REPORT")
    signature = "sha256=" + hmac.new(SECRET.encode(), b"{}", hashlib.sha256).hexdigest()
    for delivery in "ab":
        headers = {"X-Hub-Signature-256": signature, "X-GitHub-Delivery": delivery}
        assert post("{}", headers)[1]["session"] == 1
    until(lambda: any(record.get("record") == "turn_ended" for record in rig.records()))
    assert await rig.client().outbox.waiting() == []


async def test_what_is_not_rightly_signed_starts_nothing(rig, fake, post):
    for headers in ({}, signed("other"), signed("{}", age=600), {"x-hub-signature-256": "é"}):
        assert post("{}", headers)[0] == 401
    assert post("{}", signed("{}"), "/hooks/absent")[0] == 401
    assert post("{}", signed("{}") | {"content-length": str(2 << 20)})[0] == 413
    assert await rig.client().sessions() == []


async def test_the_port_serves_the_gateway_too_and_closes_with_its_setting(rig, fake, post):
    fake.script("hello")
    chat = json.dumps({"model": "m", "messages": [{"role": "user", "content": "hi"}]})
    _, reply = post(chat, {"content-type": "application/json"}, "/v1/chat/completions")
    assert reply["choices"][0]["message"]["content"] == "hello"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        rig.configure(extra=f'[gateway]\nlisten = "127.0.0.1:{taken.getsockname()[1]}"')
        await rig.client().reload()
        until(lambda: "cannot listen" in rig.cli("--start").stderr)
    with pytest.raises(OSError, match="refused"):
        post("{}", {})
