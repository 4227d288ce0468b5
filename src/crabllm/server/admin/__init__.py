"""The admin API. One table of routes serves it and describes it."""

import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from crabllm.calls.translation import JSON
from crabllm.dialects.request_body import decode
from crabllm.errors import Fault, GatewayError
from crabllm.gateway import Gateway
from crabllm.keys import hashed
from crabllm.server.admin import keys, original_crabctl, providers, reports
from crabllm.server.admin.editing import validated
from crabllm.server.exchange import Exchange, WrongMethod

MAX_BODY_MB = 1


@dataclass(frozen=True)
class Route:
    """One route of the admin API, with the types that describe it in OpenAPI."""

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    """Given the gateway, then the name, the body and the query, if the route has them."""
    reply: Any = None
    body: type | None = None
    query: type | None = None

    @property
    def status(self) -> int:
        if self.method == "POST":
            return 201
        return 200 if self.reply else 204


KEYS, PROVIDERS, NAME = "/v1/admin/keys", "/v1/admin/providers", "/{name}"
ROUTES = (
    Route("GET", KEYS, keys.list_keys, list[keys.Key]),
    Route("POST", KEYS, keys.create_key, keys.CreatedKey, keys.NewKey),
    Route("GET", KEYS + NAME, keys.get_key, keys.Key),
    Route("PATCH", KEYS + NAME, keys.update_key, keys.Key, keys.NewKey),
    Route("DELETE", KEYS + NAME, keys.delete_key),
    Route("GET", PROVIDERS, providers.list_providers, list[providers.Provider]),
    Route("POST", PROVIDERS, providers.create_provider, providers.Provider, providers.NewProvider),
    Route("GET", PROVIDERS + NAME, providers.get_provider, providers.Provider),
    Route(
        "PATCH",
        PROVIDERS + NAME,
        providers.update_provider,
        providers.Provider,
        providers.NewProvider,
    ),
    Route("DELETE", PROVIDERS + NAME, providers.delete_provider),
    Route("GET", "/v1/usage", reports.get_usage, list[reports.KeyUsage], query=reports.UsageQuery),
    Route("GET", "/v1/budget", reports.get_budget, list[reports.Budget]),
    Route("GET", "/v1/logs", reports.get_logs, list[reports.LogRow], query=reports.LogQuery),
    Route("DELETE", "/v1/cache", reports.clear_cache),
    Route(
        "GET",
        "/v1/admin/usage",
        original_crabctl.get_usage_by_name,
        list[original_crabctl.NamedUsage],
        query=original_crabctl.NamedQuery,
    ),
    Route(
        "GET",
        "/v1/admin/logs",
        original_crabctl.get_audit_records,
        list[original_crabctl.AuditRecord],
        query=reports.LogQuery,
    ),
)


async def administer(gateway: Gateway, exchange: Exchange, path: str) -> None:
    _authorize(gateway.config.admin_token, exchange.bearer)
    route, arguments = _find(exchange.method, path)
    if route.body:
        data = await exchange.body(MAX_BODY_MB, "Send less.")
        arguments.append(decode(data.removeprefix(b"\xef\xbb\xbf"), dict[str, Any]))
    if route.query:
        arguments.append(_query(exchange.query, route.query))
    answer = await route.handler(gateway, *arguments)
    if route.reply:
        private = [("cache-control", "no-store")]
        await exchange.reply(route.status, JSON, msgspec.json.encode(answer), private)
    else:
        await exchange.acknowledge()


def _authorize(token: str | None, given: str) -> None:
    if token is None:
        problem = "The admin routes are off. Set admin_token in the gateway's config."
        raise GatewayError(Fault.BAD_REQUEST, problem, status=404)
    if not hmac.compare_digest(hashed(given), hashed(token)):
        problem = "This route takes only the admin token, as `Authorization: Bearer TOKEN`."
        raise GatewayError(Fault.AUTH, problem, code="invalid_admin_token")


def _find(method: str, path: str) -> tuple[Route, list[Any]]:
    names = []
    for collection in (KEYS, PROVIDERS):
        if path.startswith(f"{collection}/"):
            path, names = collection + NAME, [path[len(collection) + 1 :]]
    routes = {route.method: route for route in ROUTES if route.path == path}
    if not routes:
        problem = f"There is no such admin route. There are: {KEYS}, {PROVIDERS}."
        raise GatewayError(Fault.BAD_REQUEST, problem, status=404)
    if method not in routes:
        raise WrongMethod(method, list(routes))
    return routes[method], names


def _query(query: bytes, shape: type) -> Any:
    given: dict[str, Any] = dict(parse_qsl(query.decode(errors="replace"), keep_blank_values=True))
    for name in reports.NUMBERS & given.keys():
        if given[name].isascii() and given[name].isdigit() and len(given[name]) < 30:
            given[name] = int(given[name])
    return validated(given, shape)
