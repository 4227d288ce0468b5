import asyncio
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.crabtalk.plugins.mcp.test_servers import results, tool

BROWSER = f"{sys.executable} -c 'import sys, urllib.request as r; r.urlopen(sys.argv[1])' %s"


class Guarded:
    """Lists its tool to anyone, and runs it only for the newest token."""

    def __init__(self):
        self.token, self.grants, self.renews, self.status = "", [], True, 200
        self.says = "Let in."

    async def handle(self, request):
        base, query = str(request.url.origin()), request.query
        match request.path:
            case "/.well-known/oauth-authorization-server":
                places = {"authorization": "allow", "token": "token", "registration": "register"}
                about = {f"{key}_endpoint": f"{base}/{path}" for key, path in places.items()}
                return web.json_response({"issuer": base, **about})
            case "/register":
                return web.json_response({**await request.json(), "client_id": "c"}, status=201)
            case "/allow":
                raise web.HTTPFound(f"{query['redirect_uri']}?code=1&state={query['state']}")
            case "/token":
                self.grants.append((await request.post())["grant_type"])
                self.token = f"access-{len(self.grants)}"
                issued = {"access_token": self.token, "refresh_token": "refresh-1"}
                issued["token_type"] = "Bearer"
                return web.json_response(issued, status=200 if self.renews else 400)
            case "/mcp" if request.method == "POST":
                return self.answer(await request.json(), request.headers.get("Authorization"))
        raise web.HTTPNotFound

    def answer(self, message, authorization):
        about = {"capabilities": {}, "serverInfo": {"name": "g", "version": "1"}}
        said = self.says.format(self.token)
        result = {
            "initialize": {"protocolVersion": "2025-06-18", **about},
            "tools/list": {"tools": [{"name": "t", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": said}]},
        }.get(message["method"])
        if message["method"] == "tools/call" and authorization != f"Bearer {self.token}":
            return web.Response(status=401)
        if not result:
            return web.Response(status=400 if "id" in message else 202)
        reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return web.json_response(reply) if self.status == 200 else web.Response(status=self.status)


@pytest.fixture
async def guarded():
    guarded, app = Guarded(), web.Application()
    app.router.add_route("*", "/{path:.*}", guarded.handle)
    async with TestServer(app) as server:
        guarded.url = str(server.make_url("/mcp"))
        yield guarded


async def test_a_login_is_kept_renewed_and_asked_for_again(rig, guarded):
    async def result():
        return (await results(rig, tool("g__t")))[0]

    rig.configure(f'[mcps.g]\nurl = "{guarded.url}"\nauth = true')
    assert "Run `crabtalk mcp login g`" in await result()
    done = await asyncio.to_thread(rig.cli, "mcp", "login", "g", env={"BROWSER": BROWSER})
    assert done.stdout == "Logged in to g. Its tools: 1.\n", done.stderr
    assert (rig.home.mcp_tokens / "g.json").stat().st_mode & 0o777 == 0o600
    assert await result() == "Let in."
    guarded.status = 503
    assert "HTTP 503" in await result()
    guarded.status, guarded.token, guarded.says = 200, "expired", "Let in with {}."
    assert await result() == "Let in with [redacted]."  # Though it was issued during the call.
    assert guarded.grants == ["authorization_code", "refresh_token"]
    rig.fake.script("ok")
    pasted = await rig.send("I have access-2 and refresh-1")
    assert (
        "I have [redacted] and [redacted]" in rig.cli("sessions", "export", pasted.session).stdout
    )
    guarded.token, guarded.renews = "revoked", False
    assert "Run `crabtalk mcp login g`" in await result()
    rig.configure(f'[mcps.g]\nurl = "{guarded.url}/elsewhere"\nauth = true')
    assert "needs a login" in await result()
