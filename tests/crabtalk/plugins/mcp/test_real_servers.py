"""The protocol's own reference server, and its conformance suite."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
from contextlib import aclosing, contextmanager
from types import SimpleNamespace

import aiohttp
import msgspec
import pytest

from crabtalk.config.home import Home
from crabtalk.config.schema import McpSettings
from crabtalk.plugins.mcp.entry import ServerEntry, Unavailable
from crabtalk.plugins.mcp.oauth import TokenStore
from crabtalk.plugins.mcp.servers import Server
from crabtalk.sdk import ToolError
from tests.crabtalk.plugins.mcp.test_servers import results, tool
from tests.crabtalk.rig import until
from tests.fakes.provider import call
from tests.outside import program

pytestmark = pytest.mark.outside
# The second one's metadata names another issuer than its address, which RFC 8414 forbids.
TIMED = "sse-retry"
UNSUPPORTED = ["auth/cross-app-access-complete-flow", "auth/2025-03-26-oauth-metadata-backcompat"]
# The suite starts a client for each scenario. This hands them all to the test's process.
RELAY = """\
import json, os, socket, sys
told = [os.environ.get(f"MCP_CONFORMANCE_{key}", "{}") for key in ("SCENARIO", "CONTEXT")]
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as test:
    test.sendall(json.dumps([sys.argv[2], *told]).encode() + b"\\n")
    sys.exit(test.recv(1) != b"1")
"""


@contextmanager
def everything_on(port):
    command = [program("mcp-server-everything"), "streamableHttp"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={**os.environ, "PORT": str(port)}, **quiet) as process:
        try:
            until(lambda: listens(port))
            yield
        finally:
            process.kill()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


async def use_everything(rig, name):
    found, echoed, weather, wrong, picture = await results(
        rig,
        call("find_tools", query="sum of two numbers"),
        tool(f"{name}__echo", message="héllo"),
        tool(f"{name}__get-structured-content", location="Chicago"),
        tool(f"{name}__get-sum", a=1),
        tool(f"{name}__get-tiny-image"),
    )
    assert json.loads(found.split("\n")[0])[0]["name"] == f"{name}__get-sum"
    assert echoed == "Echo: héllo"
    assert "temperature" in json.loads(weather)
    assert "'b' is missing" in wrong
    assert "image/png" in picture
    assert "data:image/png;base64,iVBOR" in rig.fake.requests[-1].raw.decode()


async def test_everything_over_stdio(rig):
    rig.configure(f'[mcps.all]\ncommand = "{program("mcp-server-everything")}"')
    await use_everything(rig, "all")


async def test_everything_over_http_found_by_its_port_file_and_restarted(rig):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    await rig.client().start()
    (rig.home.run / "web.port").write_text(f"{port}\n")
    (rig.home.run / "junk.port").write_text("99999")
    with everything_on(port):
        await use_everything(rig, "web")
    with everything_on(port):
        assert await results(rig, tool("web__echo", message="back")) == ["Echo: back"]
    assert "cannot be reached" in (await results(rig, tool("web__echo", message="x")))[0]
    assert [(s.name, s.held) for s in await rig.client().mcps()] == [("web", [])]
    (rig.home.run / "web.port").unlink()
    assert await rig.client().mcps() == []


async def act_as_a_user(home, url, scenario, told):
    """Call each tool, and log in whenever an error says to."""
    from crabtalk.plugins.mcp.login import log_in  # With the SDK, which takes a second.

    oauth = {key: told[key] for key in ("client_id", "client_secret") if key in told}
    oauth["metadata_url"] = "https://conformance-test.local/client-metadata.json"
    if "client-credentials" in scenario:
        oauth |= {"grant": "client_credentials", "private_key": told.get("private_key_pem", "")}
        oauth["algorithm"] = told.get("signing_algorithm", "")
    settings = msgspec.convert({"url": url, "oauth": oauth}, McpSettings)
    home.create()

    async def agree(questions):
        return json.dumps({questions[-1].question: "Send"})

    turn, pages = SimpleNamespace(output_dir=home.output, ask=agree, tell=print), []
    host = SimpleNamespace(home=home, environ_without_secrets=dict)
    server = Server("s", ServerEntry(settings, "local", "local"), host)
    async with aclosing(server), aiohttp.ClientSession() as browser:
        for _ in range(3):
            try:
                await server.ready()
                for listed in server.pins.usable:
                    await server.call(listed, {"a": 1, "b": 2}, turn)
                return
            except ToolError as error:
                if "crabtalk mcp login s" not in str(error):
                    raise
            visit = lambda page: pages.append(asyncio.ensure_future(browser.get(page)))  # noqa: E731
            await log_in(TokenStore(home, "s", settings), visit)
            await asyncio.gather(*pages)
            await server.renew(reconnect=True)
    raise Unavailable("never let us in")


@pytest.mark.filterwarnings("ignore:Omitting `issuer`")  # The suite does not say which it is.
async def test_the_conformance_suites_client_scenarios(tmp_path):
    suite, failures = program("conformance"), {}

    async def relayed(reader, writer):
        url, scenario, told = json.loads(await reader.readline())
        try:
            await act_as_a_user(Home(tmp_path / scenario), url, scenario, json.loads(told))
            writer.write(b"1")
        except (ToolError, Unavailable) as error:
            failures[scenario] = str(error)
        finally:
            writer.close()

    (tmp_path / "relay.py").write_text(RELAY)
    async with await asyncio.start_server(relayed, "127.0.0.1") as listener:
        command = f"{sys.executable} -S relay.py {listener.sockets[0].getsockname()[1]}"

        def run(*options):
            arguments = [suite, "client", "--command", command, *options]
            return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)

        done = await asyncio.to_thread(run, "--suite", "all")
        report = f"{done.stdout[-4000:]}\n{failures}"
        failed = set(re.findall(r"^✗ (\S+):", done.stdout, re.MULTILINE))
        # This one allows 200 ms for a reconnection, which a busy machine may not give.
        for _ in range(5):
            if (
                TIMED in failed
                and not (await asyncio.to_thread(run, "--scenario", TIMED)).returncode
            ):
                failed.remove(TIMED)
    assert failed == set(UNSUPPORTED), report
    assert done.stdout.count("✓ ") >= 23, report
    assert done.stdout.count("✓ auth/") == 20, report
    # In these two, giving up is the right thing.
    assert set(failures) == {*UNSUPPORTED, "auth/resource-mismatch", "auth/scope-retry-limit"}
