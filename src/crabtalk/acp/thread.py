"""One of the editor's threads: the session behind it, and what has been chosen for it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import acp

from crabtalk.acp import updates
from crabtalk.client import Client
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
    notice: str = ""
    """Said before the next answer."""
    is_cancelled: bool = False
    """Whether the editor has cancelled the latest prompt."""

    async def update(self, update: Any) -> None:
        await self.editor.session_update(session_id=self.id, update=update)

    async def say(self, text: str) -> None:
        """Words of our own, as a paragraph among the model's."""
        await self.update(updates.message(f"\n\n{text}\n\n"))

    async def load(self, detail: pb.SessionDetail) -> None:
        self.session, self.agent = detail.info.id, detail.info.agent
        for update in updates.history(detail, self.cwd):
            await self.update(update)

    async def cancel(self) -> None:
        self.is_cancelled = True
        if self.session:
            await self.client.cancel(self.session)
