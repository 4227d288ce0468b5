"""A shopping list: a tool that adds to it, a command that shows it, and a reminder."""

import asyncio
from typing import Annotated

from msgspec import Meta

from crabtalk.sdk import Command, HarmlessArguments, Plugin, Refused, Schema, Tool

SCHEMA = Schema(["CREATE TABLE items (name TEXT UNIQUE)"], loss="your shopping list")
LONG_LIST = 3


class AddItem(HarmlessArguments, frozen=True):
    """Add one item to the user's shopping list."""

    name: Annotated[str, Meta(min_length=1, max_length=200)]


class ShoppingPlugin(Plugin):
    """Keeps the list in `shopping.db`, in crabtalk's home."""

    def __init__(self, host):
        super().__init__(host)
        self.store = host.open_store("shopping", SCHEMA)
        self.item_added = asyncio.Event()

    def tools(self):
        return [Tool("add_to_shopping_list", AddItem, self.add_item)]

    def offers_tools(self, audience):
        return audience.principal.owner

    def commands(self):
        return [Command("shopping", "Show the shopping list, or clear it", self.show, "[clear]")]

    def background_tasks(self):
        return {"shopping reminder": self.remind}

    async def add_item(self, call, context):
        query = "INSERT OR IGNORE INTO items VALUES (?)"
        await self.store.run(lambda db: db.execute(query, (call.name,)).rowcount)
        self.item_added.set()
        return f"{call.name} is on the list."

    async def show(self, context):
        if context.argument == "clear":
            await self.store.run(lambda db: db.execute("DELETE FROM items").rowcount)
        elif context.argument:
            raise Refused(400, "Type /shopping, or /shopping clear.")
        lines = [f"- {name}" for name in await self.items()]
        return "\n".join(lines) or "The shopping list is empty."

    async def remind(self):
        while True:
            await self.item_added.wait()
            self.item_added.clear()
            items = await self.items()
            if len(items) >= LONG_LIST:
                self.host.notify_owner(f"Time to go shopping: {', '.join(items)}.")

    async def items(self):
        query = "SELECT name FROM items ORDER BY rowid"
        rows = await self.store.run(lambda db: db.execute(query).fetchall())
        return [name for (name,) in rows]
