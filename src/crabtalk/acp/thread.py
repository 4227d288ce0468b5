"""One of the editor's threads: the session behind it, and what has been chosen for it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import acp

from crabtalk.acp import updates
from crabtalk.client import Client, DaemonError
from crabtalk.protocol import pb


@dataclass
class Thread:
    """ACP calls this a session. Ours is made only at the first message, so no empty ones pile up.

    That message has `id` as its key, by which the session is found when the thread is loaded.
    """

    id: str
    client: Client
    editor: acp.Client
    agent: str
    cwd: Path
    session: int = 0
    model: str = ""
    mode: str = ""
    effort: str = ""
    servers: dict[str, Any] = field(default_factory=dict)
    """The editor's MCP servers, by name."""
    servers_problem: str = ""
    is_cancelled: bool = False
    """Whether the editor has cancelled the latest prompt."""

    async def update(self, update: Any) -> None:
        await self.editor.session_update(session_id=self.id, update=update)

    async def say(self, text: str) -> None:
        """Words of our own, as a paragraph among the model's."""
        await self.update(updates.message(f"\n\n{text}\n\n"))

    async def offer_servers(self) -> None:
        """Before each message, since the daemon may be a new one. A problem is told once."""
        servers = json.dumps({"mcpServers": self.servers})
        try:
            await self.client.request(
                set_editor_mcps=pb.SetEditorMcpsMsg(cwd=str(self.cwd), servers=servers)
            )
        except DaemonError as error:
            if self.servers and str(error) != self.servers_problem:
                self.servers_problem = str(error)
                await self.say(self.servers_problem)

    async def load(self, detail: pb.SessionDetail) -> None:
        self.session, self.agent = detail.info.id, detail.info.agent
        for update in updates.history(detail, self.cwd):
            await self.update(update)

    async def cancel(self) -> None:
        self.is_cancelled = True
        if self.session:
            await self.client.cancel(self.session)
