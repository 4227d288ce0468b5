"""What every transport does, against a server that writes exactly the bytes it is told to."""

import asyncio
import gc
import gzip
import re
import socket
import ssl
import struct
import subprocess
from contextlib import aclosing, asynccontextmanager, closing, suppress
from types import SimpleNamespace

import pytest
import truststore
import uvloop

from crabllm.errors import Fault, GatewayError
from crabllm.transport import HttpRequest, direct, read_all, tls
from crabllm.transport.aiohttp_client import AiohttpTransport
from crabllm.transport.auto import AutoTransport
from crabllm.transport.direct import DirectTransport
from tests.outside import program

pytestmark = pytest.mark.usefixtures("one_authority")
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
LARGE = 48 << 20


def ok(body, headers=b"", status=b"200 OK"):
    return b"HTTP/1.1 %b\r\n%bcontent-length: %d\r\n\r\n%b" % (status, headers, len(body), body)


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


class Peer:
    """The server's end of one connection."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def head(self):
        return await self.reader.readuntil(b"\r\n\r\n")

    async def request(self):
        self.last_head = await self.head()
        size = re.search(rb"content-length: (\d+)", self.last_head.lower())
        return await self.reader.readexactly(int(size[1])) if size else b""

    async def say(self, data):
        self.writer.write(data)
        await self.writer.drain()

    async def is_dropped(self):
        with suppress(OSError):
            while await self.reader.read(1 << 20):
                pass
        return True


class Scene:
    def __init__(self, transport):
        self.transport, self.arrivals, self.peers, self.ca_file = transport, asyncio.Queue(), [], ""

    def arrived(self, reader, writer):
        self.peers.append(Peer(reader, writer))
        self.arrivals.put_nowait(self.peers[-1])

    def ask(self, body=b"hi", path="/", headers=None, **options):
        options = {"ca_file": self.ca_file, **options}
        request = HttpRequest(self.url + path, headers or {}, body, **options)
        return asyncio.ensure_future(self.transport.send(request))

    async def heard(self, peer=None, **options):
        """A request that has reached the server, on `peer` or else on a new connection."""
        asking = self.ask(**options)
        peer = peer or await self.arrivals.get()
        await peer.request()
        return asking, peer

    async def round_trip(self, peer=None, words=b"its own"):
        asking, peer = await self.heard(peer)
        await peer.say(ok(words))
        assert await body_of(asking) == words
        return peer


async def body_of(asking):
    with closing(await asking) as response:
        return await read_all(response, 1 << 30)


async def fault_of(asking):
    with pytest.raises(GatewayError) as caught:
        await body_of(asking)
    return caught.value.fault


async def settled():
    """Long enough for what is on loopback to have been read."""
    for _ in range(50):
        await asyncio.sleep(0)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    pem = tmp_path_factory.mktemp("tls") / "both.pem"
    making = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run([program("openssl"), *making.split(), *files], check=True, capture_output=True)
    return str(pem)


@asynccontextmanager
async def staged(make, certificate):
    async with asyncio.timeout(10), aclosing(make()) as transport:
        scene, context = Scene(transport), None
        if certificate:
            context, scene.ca_file = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), certificate
            context.load_cert_chain(certificate)
        server = await asyncio.start_server(scene.arrived, "127.0.0.1", 0, ssl=context)
        scheme = "https" if certificate else "http"
        scene.url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield scene
        finally:
            server.close()
            for peer in scene.peers:
                peer.writer.transport.abort()


def contract(*, transports=(DirectTransport, AiohttpTransport), schemes=("http", "https")):
    """Runs a case for each transport and scheme, on our event loop and on a library user's."""

    def decorate(case):
        @pytest.mark.outside
        @pytest.mark.parametrize("run", [uvloop.run, asyncio.run], ids=["uvloop", "asyncio"])
        @pytest.mark.parametrize("scheme", schemes)
        @pytest.mark.parametrize("make", transports)
        def test(make, scheme, run, certificate):
            async def main():
                troubles = []
                asyncio.get_running_loop().set_exception_handler(lambda _, c: troubles.append(c))
                async with staged(make, scheme == "https" and certificate) as scene:
                    await case(scene)
                assert not [trouble for trouble in troubles if "handle" in trouble]

            run(main())

        return test

    return decorate


@contract()
async def test_a_request_arrives_as_it_was_given(scene):
    asking = scene.ask("é".encode(), "/v1/a%2Fb:go?x=%20", {"x-api-key": "k"})
    peer = await scene.arrivals.get()
    assert await peer.request() == "é".encode()
    first, *headers = peer.last_head.decode().split("\r\n")
    assert first == "POST /v1/a%2Fb:go?x=%20 HTTP/1.1"
    assert {"x-api-key: k", f"host: {scene.url.split('//')[1]}"} <= set(map(str.lower, headers))
    await peer.say(ok(b"no", b"Retry-After: 3\r\n", b"429 Slow"))
    response = await asking
    assert (response.status, response.headers["retry-after"]) == (429, "3")
    assert await body_of(asking) == b"no"


@contract()
async def test_one_connection_serves_request_after_request(scene):
    peer = await scene.round_trip()
    await scene.round_trip(peer, b"")
    await scene.round_trip(peer, b"x" * 300_000)
    await scene.round_trip(peer)
    assert len(scene.peers) == 1


@contract()
async def test_a_cancelled_requests_reply_never_reaches_the_next(scene):
    asking, first = await scene.heard(await scene.round_trip())
    asking.cancel()
    await asyncio.wait([asking])
    following, second = await scene.heard()
    first.writer.write(ok(b"a secret"))
    await settled()
    await second.say(ok(b"its own"))
    assert await body_of(following) == b"its own"
    assert await first.is_dropped()


@contract()
async def test_the_rest_of_an_abandoned_body_never_reaches_the_next(scene):
    asking, first = await scene.heard()
    await first.say(CHUNKED + chunk(b"one"))
    with closing(await asking) as response:
        assert await response.read() == b"one"
    first.writer.write(chunk(b"a secret") + chunk(b""))
    assert await scene.round_trip() is not first


@contract()
async def test_closing_twice_does_not_harm_the_connections_next_user(scene):
    earlier, peer = await scene.heard()
    await peer.say(ok(b"one"))
    await body_of(earlier)
    later, _ = await scene.heard(peer)
    (await earlier).close()
    await peer.say(ok(b"two"))
    assert await body_of(later) == b"two"


@contract(transports=[DirectTransport])
async def test_a_reply_that_nobody_asked_for_ends_the_connection(scene):
    asking, eager = await scene.heard()
    await eager.say(ok(b"one") + ok(b"a secret"))
    assert await body_of(asking) == b"one"
    late = await scene.round_trip()
    await late.say(ok(b"a secret"))
    assert await eager.is_dropped() and await late.is_dropped()
    await scene.round_trip()


@contract()
async def test_a_connection_that_the_server_closed_is_not_used_again(scene):
    (await scene.round_trip()).writer.close()
    await settled()
    asking, peer = await scene.heard()
    await peer.say(ok(b"last", b"connection: close\r\n"))
    assert await body_of(asking) == b"last"
    await scene.round_trip()
    assert len(scene.peers) == 3


@contract()
async def test_idle_connections_that_turn_out_dead_give_way_to_one_new_one(scene):
    waiting = [await scene.heard() for _ in range(3)]
    for asking, peer in waiting:
        await peer.say(ok(b"first"))
        await body_of(asking)
    is_direct = isinstance(scene.transport, DirectTransport)  # aiohttp lends the oldest first.
    asking, reused = await scene.heard(waiting[-1 if is_direct else 0][1])
    reused.writer.close()
    fresh = await scene.arrivals.get()
    assert await fresh.request() == b"hi"
    await fresh.say(ok(b"second"))
    assert await body_of(asking) == b"second"
    if is_direct:
        assert [await peer.is_dropped() for _, peer in waiting[:2]] == [True, True]


@contract()
async def test_a_request_is_not_sent_again_once_its_reply_has_begun(scene):
    asking, peer = await scene.heard(await scene.round_trip())
    await peer.say(b"HTTP/1.1 2")
    peer.writer.close()
    assert await fault_of(asking) is Fault.TRANSIENT
    assert len(scene.peers) == 1


@contract()
async def test_a_new_one_that_closes_unanswered_may_be_retried_but_is_not_sent_twice(scene):
    asking, peer = await scene.heard()
    peer.writer.close()
    assert await fault_of(asking) is Fault.TRANSIENT
    assert Fault.TRANSIENT.retryable and len(scene.peers) == 1


@contract()
async def test_a_reply_may_come_before_the_request_has_been_read(scene):
    asking = scene.ask(b"x" * LARGE)
    first = await scene.arrivals.get()
    await first.head()
    await first.say(ok(b"too big", status=b"413 Too Large"))
    assert ((await asking).status, await body_of(asking)) == (413, b"too big")
    assert await scene.round_trip() is not first


@contract()
async def test_a_chunked_body_comes_piece_by_piece_after_interim_replies(scene):
    asking, peer = await scene.heard()
    interim = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nlink: <a>\r\n\r\n"
    for byte in interim + CHUNKED + b"1;note=x\r\na\r\n":
        await peer.say(bytes([byte]))
        await asyncio.sleep(0)
    response = await asking
    assert (response.status, await response.read()) == (200, b"a")
    await peer.say(chunk(b"b") + b"0\r\nx-trailer: 1\r\n\r\n")
    assert await body_of(asking) == b"b"
    assert "link" not in response.headers and "x-trailer" not in response.headers
    await scene.round_trip(peer)


@contract()
async def test_a_body_with_no_length_ends_when_the_connection_does(scene):
    asking, peer = await scene.heard()
    await peer.say(b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 300_000)
    peer.writer.close()
    await settled()
    assert await body_of(asking) == b"x" * 300_000


@contract(transports=[DirectTransport], schemes=["http"])
async def test_a_body_with_no_length_is_not_whole_after_a_reset(scene):
    asking, peer = await scene.heard()
    await peer.say(b"HTTP/1.1 200 OK\r\n\r\nabc")
    await asking
    at_once = struct.pack("ii", 1, 0)
    peer.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
    peer.writer.transport.abort()
    assert await fault_of(asking) is Fault.BROKEN_STREAM


@contract(transports=[DirectTransport], schemes=["http"])
async def test_a_connection_that_is_still_sending_is_not_used_again(scene):
    asking = scene.ask(b"x" * LARGE)
    first = await scene.arrivals.get()
    await first.head()
    await first.say(ok(b"early"))
    assert await body_of(asking) == b"early"
    assert await scene.round_trip() is not first


@contract(transports=[DirectTransport], schemes=["http"])
async def test_closing_the_transport_ends_its_connections(scene):
    asking, busy = await scene.heard()
    idle = await scene.round_trip()
    await scene.transport.aclose()
    assert await fault_of(asking) is Fault.BROKEN_STREAM
    assert await busy.is_dropped() and await idle.is_dropped()


@contract()
async def test_a_body_that_is_cut_short_is_never_taken_for_whole(scene):
    for cut in (ok(b"abcdef")[:-3], CHUNKED + chunk(b"abc"), CHUNKED + b"3\r\nabc\r\nnonsense"):
        asking, peer = await scene.heard()
        await peer.say(cut[:-8])
        await settled()
        await peer.say(cut[-8:])
        await settled()
        peer.writer.close()
        assert await fault_of(asking) is Fault.BROKEN_STREAM


@contract()
async def test_a_compressed_body_is_unpacked_a_little_at_a_time(scene):
    asking, peer = await scene.heard()
    await peer.say(ok(gzip.compress(bytes(8 << 20), 1), b"content-encoding: gzip\r\n"))
    first = await (await asking).read()
    assert 0 < len(first) <= 1 << 20
    assert first + await body_of(asking) == bytes(8 << 20)


@contract(schemes=["http"])
async def test_a_compressed_body_is_whole_only_with_all_of_its_members(scene):
    packed, header = gzip.compress(b"one") + gzip.compress(b"two"), b"Content-Encoding: GZIP\r\n"
    asking, peer = await scene.heard()
    await peer.say(ok(packed, header))
    assert await body_of(asking) == b"onetwo"
    asking, _ = await scene.heard(peer)
    await peer.say(b"HTTP/1.1 200 OK\r\n%b\r\n%b" % (header, packed[:-9]))
    peer.writer.close()
    assert await fault_of(asking) is Fault.BROKEN_STREAM


@contract(transports=[DirectTransport])
async def test_a_connection_that_is_being_made_does_not_outlive_the_transport(scene):
    asking = scene.ask()
    await asyncio.sleep(0)
    await scene.transport.aclose()
    assert await fault_of(asking) is Fault.TRANSIENT


@contract()
async def test_a_slow_reader_holds_the_server_back(scene):
    asking, peer = await scene.heard()
    await peer.say(CHUNKED)
    response, sent = await asking, 0
    while sent < LARGE and not peer.writer.transport.get_write_buffer_size():
        peer.writer.write(chunk(bytes(1 << 18)))
        sent += 1 << 18
        await settled()
    assert sent < LARGE
    peer.writer.write(chunk(b""))
    assert len(await read_all(response, LARGE)) == sent
    await scene.round_trip(peer)


@contract(schemes=["http"])
async def test_silence_times_out_but_a_slow_reader_does_not(scene):
    asking, peer = await scene.heard(await scene.round_trip(), timeout=0.1)
    assert await fault_of(asking) is Fault.TIMEOUT and await peer.is_dropped()
    asking, peer = await scene.heard(await scene.round_trip(), timeout=1)
    peer.writer.write(CHUNKED + chunk(bytes(1 << 20)))
    response = await asking
    await asyncio.sleep(1.2)
    assert len(await read_all(response, 1 << 20)) == 1 << 20
    with pytest.raises(GatewayError, match="stalled"):
        await response.read()


@contract(schemes=["http"])
async def test_what_is_not_http_or_never_ends_its_head_is_refused(scene):
    for reply in (b"SSH-2.0-OpenSSH\r\n\r\n", b"HTTP/1.1 200 OK\r\nx: " + b"x" * (1 << 20)):
        asking, peer = await scene.heard()
        peer.writer.write(reply)
        assert await fault_of(asking) is Fault.TRANSIENT


@contract(schemes=["http"])
async def test_a_redirect_is_not_followed_and_a_header_cannot_hold_another(scene):
    for value in ("a\r\nx-evil: 1", "a\nx-evil: 1", "a\rb"):
        assert await fault_of(scene.ask(headers={"x-note": value})) is Fault.BAD_REQUEST
    assert not scene.peers
    asking, peer = await scene.heard()
    await peer.say(ok(b"", b"location: http://127.0.0.1:1/\r\n", b"307 Elsewhere"))
    assert (await asking).status == 307


@contract(schemes=["https"])
async def test_a_certificate_must_be_trusted_and_for_that_name(scene):
    await scene.round_trip()  # A trusted connection is now waiting, and must not be lent.
    with pytest.raises(GatewayError, match="TLS certificate"):
        await scene.ask(ca_file="")
    scene.url = scene.url.replace("127.0.0.1", "localhost")
    with pytest.raises(GatewayError, match="TLS certificate"):
        await scene.ask()


@contract(schemes=["https"])
async def test_on_macos_the_systems_verifier_also_trusts_the_files_that_are_named(scene):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tls, "sys", SimpleNamespace(platform="darwin"))
        assert isinstance(tls.tls_context(), truststore.SSLContext)
        await scene.round_trip()
        patch.setenv("SSL_CERT_FILE", scene.ca_file)
        scene.ca_file = ""
        await scene.round_trip()
        scene.url = scene.url.replace("127.0.0.1", "localhost")
        with pytest.raises(GatewayError, match="TLS certificate"):
            await scene.ask()


@contract()
async def test_a_port_that_nobody_listens_on_is_named(scene):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        scene.url = re.sub(r"\d+$", str(unused.getsockname()[1]), scene.url)
        with pytest.raises(GatewayError, match=rf"reach {scene.url} \(connection refused"):
            await scene.ask()


@contract(transports=[AutoTransport], schemes=["http"])
async def test_a_password_in_the_url_and_a_proxy_are_honoured(scene):
    plain, scene.url = scene.url, scene.url.replace("//", "//me:word@")
    asking, peer = await scene.heard()
    assert b"Basic bWU6d29yZA==" in peer.last_head
    asking.cancel()
    with pytest.raises(GatewayError, match="keep one"):
        await scene.ask(headers={"authorization": "Bearer key"})
    scene.url = "http://llm.test"
    asking, peer = await scene.heard(proxy=plain)
    assert peer.last_head.startswith(b"POST http://llm.test/ ")
    asking.cancel()


async def test_idle_connections_are_few_and_do_not_stay(monkeypatch):
    monkeypatch.setattr(direct, "MAX_IDLE_CONNECTIONS", 1)
    async with staged(DirectTransport, None) as scene:
        calls = [await scene.heard(), await scene.heard()]
        for asking, peer in calls:
            await peer.say(ok(b"x"))
            await body_of(asking)
        assert await calls[1][1].is_dropped()
        monkeypatch.setattr(direct, "IDLE_TIMEOUT_S", 0.01)
        assert await (await scene.round_trip(calls[0][1])).is_dropped()


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("run", [uvloop.run, asyncio.run], ids=["uvloop", "asyncio"])
def test_a_connection_of_an_event_loop_that_has_closed_is_not_used(run):
    async def round_trip(transport, listener):
        request = HttpRequest(f"http://127.0.0.1:{listener.getsockname()[1]}", {}, timeout=5)
        asking, loop = asyncio.ensure_future(transport.send(request)), asyncio.get_running_loop()
        peer, _ = await asyncio.wait_for(loop.sock_accept(listener), 5)
        await loop.sock_recv(peer, 1000)
        await loop.sock_sendall(peer, ok(b"its own"))
        assert await body_of(asking) == b"its own"
        return peer

    transport = DirectTransport()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        with run(round_trip(transport, listener)), run(round_trip(transport, listener)):
            run(transport.aclose())
    del transport
    gc.collect()  # Only this can close the sockets that a closed loop left.
