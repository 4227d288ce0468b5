"""The home's SQLite files. Each is read whole, and none is changed."""

import asyncio
from pathlib import Path

from crabllm.sqlite import Schema, StoreDamaged, StoreError, StoreTooNew, check
from crabllm.storage import sqlite_file as ledger
from crabtalk.channels import store as channel_store
from crabtalk.cli.doctor.finding import Finding, Findings
from crabtalk.config.home import Home
from crabtalk.guard import audit
from crabtalk.guard.undo import migration
from crabtalk.index import database as index
from crabtalk.runtime import outbox
from crabtalk.sessions import catalog


def _plugin_stores() -> dict[str, Schema]:
    try:
        from crabtalk.plugins.schedule import runs
    except ImportError:
        return {}
    return {"jobs.db": runs.SCHEMA}


ANY_DATABASE = Schema([])
STORES = {
    "ledger.db": ledger.SCHEMA,
    "checkpoints.db": migration.CHECKPOINTS,
    "audit.db": audit.SCHEMA,
    **_plugin_stores(),
    "outbox.db": outbox.SCHEMA,
    "*.db": ANY_DATABASE,
    "channels/whatsapp-device.db": Schema([], loss="the link to your WhatsApp account"),
    "channels/*.db": channel_store.SCHEMA,
    "cache/sessions.db": catalog.SCHEMA,
    "cache/*.db": index.SCHEMA,
}
"""By pattern, within the home. The first that matches a file counts."""


async def stores(home: Home) -> Findings:
    schemas: dict[Path, Schema] = {}
    for pattern, schema in STORES.items():
        for path in sorted(home.root.glob(pattern)):
            schemas.setdefault(path, schema)
    sound = 0
    for path, schema in schemas.items():
        if fault := await asyncio.to_thread(_fault_in, path, schema):
            yield fault
        else:
            sound += 1
    if sound:
        yield "stores", "ok", f"{sound} of {len(schemas)} databases are sound."
    for path in sorted(home.root.glob("*.db.damaged-*[0-9]")):
        advice = "Delete it once you no longer want to recover anything from it."
        yield "stores", "warning", f"{path} is a damaged store that was set aside. {advice}"


def _fault_in(path: Path, schema: Schema) -> Finding | None:
    try:
        check(path, schema)
    except StoreError as error:
        if schema.cache and isinstance(error, StoreDamaged | StoreTooNew):
            detail = f"{path} cannot be read. It is only an index, and the daemon rebuilds it."
            return "stores", "warning", detail
        return "stores", "broken", str(error)
    return None
