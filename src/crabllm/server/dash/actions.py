"""All that the gateway's pages can ask for."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from crabllm.config.schema import timestamp_of
from crabllm.server.admin import features, groups, keys, reports, stored
from crabllm.server.admin.editing import NameOnly, validated
from crabllm.server.dash import local, providers, requests, routing, teams
from crabllm.server.dash.paging import PageRequest, page_of
from crabllm.server.exchange import Body

if TYPE_CHECKING:
    from crabllm.server.dash import Action, Dashboard


class UsageSpan(Struct, frozen=True):
    """How many days of usage a page asks for."""

    days: Annotated[int, Meta(ge=1, le=366)]


async def about(dash: Dashboard, body: Body) -> Body:
    gateway = dash.gateway
    return {
        "title": dash.title,
        "folders": list(dash.folders),
        "models": gateway.models,
        "aliases": list(gateway.registry.aliases),
        "providers": len(gateway.registry.providers),
        "needs_key": gateway.registry.keys.required(trusted_port=dash.trusted_port),
        "open": gateway.config.open,
        "forgetful": gateway.config.storage.in_memory,
    }


async def usage(dash: Dashboard, body: Body) -> Body:
    """The days are named here, since the ledger counts by this machine's calendar."""
    days = [date.today() - timedelta(back) for back in range(validated(body, UsageSpan).days)][::-1]
    return {
        "days": days,
        "rows": await dash.gateway.usage(since=datetime.combine(days[0], time()).timestamp()),
        "budgets": [*await dash.other_budgets(), *await reports.get_budget(dash.gateway)],
    }


async def list_keys(dash: Dashboard, body: Body) -> Body:
    gateway, wanted = dash.gateway, validated(body, PageRequest)
    found = [key for key in await keys.list_keys(gateway) if wanted.finds(key.name)]
    page = page_of(found, wanted.cursor)
    names = {key.name for key in page["rows"]}
    budgets = [budget for budget in await reports.get_budget(gateway) if budget.key in names]
    now = gateway.storage.clock()
    expired = [key.name for key in page["rows"] if key.expires and timestamp_of(key.expires) <= now]
    people = {key.name: key.person for key in gateway.config.keys if key.name in names}
    return page | {"budgets": budgets, "expired": expired, "people": people}


async def create_key(dash: Dashboard, body: Body) -> keys.CreatedKey:
    return await keys.create_key(dash.gateway, body)


async def change_key(dash: Dashboard, body: Body) -> keys.Key:
    return await keys.update_key(dash.gateway, str(body.get("name")), body)


async def rotate_key(dash: Dashboard, body: Body) -> keys.CreatedKey:
    return await keys.rotate_key(dash.gateway, str(body.pop("name", "")), body)


async def delete_key(dash: Dashboard, body: Body) -> None:
    await keys.delete_key(dash.gateway, validated(body, NameOnly).name)


async def list_batches(dash: Dashboard, body: Body) -> Body:
    batches = await stored.list_batches(dash.gateway, stored.StoredQuery())
    return page_of(batches, validated(body, PageRequest).cursor)


async def list_files(dash: Dashboard, body: Body) -> Body:
    files = await stored.list_files(dash.gateway, stored.StoredQuery())
    return page_of(files, validated(body, PageRequest).cursor)


ACTIONS: Mapping[str, Action] = {
    "about": about,
    "usage": usage,
    "requests": lambda dash, body: requests.search(dash.gateway, body),
    "requests/refusals": lambda dash, _: requests.count_refusals(dash.gateway),
    "keys": list_keys,
    "keys/create": create_key,
    "keys/change": change_key,
    "keys/rotate": rotate_key,
    "keys/delete": delete_key,
    "teams": lambda dash, body: teams.list_teams(dash.gateway, body),
    "teams/create": lambda dash, body: teams.create_team(dash.gateway, body),
    "teams/change": lambda dash, body: teams.change_team(dash.gateway, body),
    "teams/delete": lambda dash, body: teams.delete_team(dash.gateway, body),
    "caps": lambda dash, body: teams.list_caps(dash.gateway, body),
    "caps/set": lambda dash, body: teams.set_cap(dash.gateway, body),
    "caps/delete": lambda dash, body: teams.delete_cap(dash.gateway, body),
    "spending": lambda dash, body: teams.list_spending(dash.gateway, body),
    "spending/export": lambda dash, body: teams.export_spending(dash.gateway, body),
    "changes": lambda dash, body: teams.list_changes(dash.gateway, body),
    "batches": list_batches,
    "files": list_files,
    "features": lambda dash, _: features.list_features(dash.gateway),
    "alerts/test": lambda dash, _: features.send_test_alert(dash.gateway),
    "providers": providers.list_providers,
    "providers/create": providers.create,
    "providers/change": providers.change,
    "providers/delete": providers.delete,
    "providers/test": providers.test,
    "routing": routing.list_routes,
    "routing/set": routing.set_rule,
    "groups": routing.list_groups,
    "groups/create": lambda dash, body: groups.create_group(dash.gateway, body),
    "groups/change": lambda dash, body: groups.update_group(
        dash.gateway, str(body.get("name")), body
    ),
    "groups/delete": lambda dash, body: groups.delete_group(
        dash.gateway, validated(body, NameOnly).name
    ),
    "local": local.list_models,
    "local/search": local.search,
    "local/pull": local.pull,
    "local/install": local.install,
    "local/cancel": local.cancel,
    "local/delete": local.delete,
}
