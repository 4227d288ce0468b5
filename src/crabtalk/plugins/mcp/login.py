"""`crabtalk mcp login`: the user agrees in a browser, which then calls back on loopback."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

import httpx2
from aiohttp import web
from mcp import Client
from mcp.client.auth import AuthorizationCodeResult

from crabtalk.plugins.mcp import oauth
from crabtalk.plugins.mcp.connection import (
    CLIENT_INFO,
    describe_failure,
    http_client,
    http_transport,
    silence_library_logs,
)
from crabtalk.plugins.mcp.entry import Unavailable
from crabtalk.plugins.mcp.repairs import repair_results

LOGIN_TIMEOUT_S = 600
MAX_LOGIN_PAGES = 3


async def log_in(tokens: oauth.TokenStore, show: Callable[[str], None]) -> None:
    """Raises `Unavailable`. `show` is given the address that the user must visit."""
    silence_library_logs()
    settings = tokens.settings
    answers = asyncio.Queue[dict[str, str]](16)
    # A new registration each time, since it names the port to call back on.
    tokens.stored = {"scopes": tokens.stored.get("scopes", [])}
    visits: list[httpx2.URL] = []

    async def callback(request: web.Request) -> web.Response:
        if not visits or request.query.get("state") != visits[-1].params["state"] or answers.full():
            return web.Response(status=400, text="This is not the login that crabtalk waits for.")
        answers.put_nowait(dict(request.query))
        return web.Response(text="You can close this page, and go back to the terminal.")

    async def visit(url: str) -> None:
        if len(visits) == MAX_LOGIN_PAGES or not url.startswith(("https://", "http://")):
            raise Unavailable("keeps asking for a login, or names no web page for one")
        visits.append(httpx2.URL(url))
        show(url)

    async def returned() -> AuthorizationCodeResult:
        answer = await answers.get()
        if "code" not in answer:
            why = answer.get("error_description") or answer.get("error", "no reason given")
            raise Unavailable(f"did not grant access: {why[:300]}")
        return AuthorizationCodeResult.model_validate(answer)

    async def scopes(offered: list[str]) -> list[str]:
        return [*(settings.oauth.scopes or offered), *tokens.stored["scopes"]]

    app = web.Application()
    app.router.add_get("/callback", callback)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", settings.oauth.port).start()
        redirect = f"http://127.0.0.1:{runner.addresses[0][1]}/callback"
        auth = oauth.provider(tokens, redirect, scopes, visit, returned)
        async with asyncio.timeout(LOGIN_TIMEOUT_S), http_client(settings, auth) as http:
            transport = http_transport(settings, http)
            repairs = [repair_results]
            async with Client(transport, client_info=CLIENT_INFO, middleware=repairs) as client:
                await client.list_tools()
            if "tokens" not in tokens.stored:
                await _force_login(auth, settings.url)
    except TimeoutError:
        raise Unavailable("saw no login within ten minutes") from None
    except Exception as error:
        raise Unavailable(describe_failure(error, settings)) from None
    finally:
        await runner.cleanup()


async def _force_login(auth: httpx2.Auth, url: str) -> None:
    """Some servers list their tools to anyone. The SDK logs in only on a 401, so give it one."""
    request = httpx2.Request("POST", url)
    async with httpx2.AsyncClient() as http, aclosing(auth.async_auth_flow(request)) as flow:
        await anext(flow)
        step = await flow.asend(httpx2.Response(401, request=request))
        while step is not request:
            step = await flow.asend(await http.send(step))
