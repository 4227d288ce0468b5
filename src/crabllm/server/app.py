"""The routes. A framework would cost more than the call itself."""

import asyncio

import msgspec

from crabllm.calls.translation import JSON
from crabllm.config import KeyConfig
from crabllm.errors import drop_tracebacks
from crabllm.gateway import Gateway
from crabllm.keys import ANONYMOUS_KEY
from crabllm.server.agents import AgentModels
from crabllm.server.apis import api_for
from crabllm.server.cross_origin import allow_origin, answer_preflight, refuse_cross_origin
from crabllm.server.dash import Dashboard
from crabllm.server.exchange import ClientLeft, Exchange, WrongMethod
from crabllm.server.failures import as_error, fail
from crabllm.server.metrics import PROMETHEUS, Metrics
from crabllm.server.model_calls import POST_ROUTES, HttpCall, ModelCalls
from crabllm.spending.outcome import http_status

REPORT_ROUTES = ("/v1/usage", "/v1/budget", "/v1/logs", "/v1/cache")
PROBE_ROUTES = ("/health", "/ready")
DOCS_ROUTES = ("/docs", "/openapi.json")
WRONG_SECRET = ("invalid_api_key", "invalid_admin_token")


class App:
    """Routes each HTTP request."""

    def __init__(
        self,
        gateway: Gateway,
        metrics: Metrics,
        dashboard: Dashboard,
        agents: AgentModels | None = None,
        *,
        loopback: bool,
        trusted_port: bool,
    ) -> None:
        self._trusted_port = trusted_port
        self._gateway = gateway
        self._dashboard = dashboard
        self._calls = ModelCalls(gateway, agents)
        self._loopback = loopback
        self._metrics = metrics
        self.is_draining = False

    async def answer(self, exchange: Exchange) -> None:
        call: HttpCall | None = None
        key = ANONYMOUS_KEY
        try:
            route = exchange.path.removeprefix("/anthropic").rstrip("/")
            origins = self._gateway.config.cors_origins
            if origins and allow_origin(exchange, origins) and exchange.method == "OPTIONS":
                await answer_preflight(exchange)
            elif route in PROBE_ROUTES:
                await self._probe(exchange, route)
            elif exchange.method == "POST" and route in POST_ROUTES:
                key = self._admit(exchange)
                data = await exchange.body(self._gateway.config.max_body_mb)
                call = self._calls.make(route, data, exchange.headers, key)
                await self._calls.answer(exchange, call, key)
            elif route in REPORT_ROUTES or route.startswith("/v1/admin/"):
                from crabllm.server.admin import administer

                await administer(self._gateway, exchange, route)
            elif f"{exchange.path}/".startswith("/dash/"):
                await self._dashboard.answer(exchange)
            elif route == "/metrics" or (route in DOCS_ROUTES and self._gateway.config.openapi):
                await self._show(exchange, route)
            else:
                api = api_for(exchange)
                key = self._admit(exchange, api.own_secrets(exchange))
                if call := await api.take(self._calls, exchange, route, key):
                    await self._calls.answer(exchange, call, key)
        except ClientLeft:
            pass
        except (Exception, asyncio.CancelledError) as failure:
            if not exchange.left:
                error = as_error(failure)
                if call is None and (route in POST_ROUTES or error.code in WRONG_SECRET):
                    reason = self._gateway.registry.redact(error.message)
                    self._gateway.ledger.refusals.count(key, http_status(error), reason)
                await fail(exchange, call, error)
            drop_tracebacks(failure)

    def _admit(self, exchange: Exchange, other_secrets: tuple[str, ...] = ()) -> KeyConfig:
        key = self._gateway.registry.keys.holder(
            exchange.bearer,
            exchange.headers.get("x-api-key", ""),
            *other_secrets,
            trusted_port=self._trusted_port,
        )
        if key is ANONYMOUS_KEY:
            refuse_cross_origin(exchange.headers, loopback=self._loopback)
        return key

    async def _probe(self, exchange: Exchange, route: str) -> None:
        if route == "/ready" and self.is_draining:
            await exchange.reply(503, JSON, b'{"status":"draining"}')
        else:
            await exchange.reply(200, JSON, b'{"status":"ok"}')

    async def _show(self, exchange: Exchange, route: str) -> None:
        if exchange.method not in ("GET", "HEAD"):
            raise WrongMethod(exchange.method, ["GET"])
        if route == "/metrics":
            if self._loopback and not self._trusted_port:  # A port that is for the dashboard.
                self._admit(exchange)
            await exchange.reply(200, PROMETHEUS, self._metrics.text().encode())
            return
        from crabllm.server import openapi

        if route == "/docs":
            await exchange.reply(200, "text/html; charset=utf-8", openapi.page().encode())
        else:
            await exchange.reply(200, JSON, msgspec.json.encode(openapi.document()))
