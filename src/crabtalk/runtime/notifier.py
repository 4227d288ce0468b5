"""Decides who is told what, and puts the letters in the outbox."""

import asyncio
import os
from collections import deque

from msgspec.structs import replace

from crabtalk.agent.events import TurnEnded, is_silent
from crabtalk.runtime.outbox import Outbox
from crabtalk.runtime.plugins import Plugins
from crabtalk.runtime.queued_turn import QueuedTurn
from crabtalk.runtime.settings import LiveSettings
from crabtalk.sdk import Letter, TurnEnding


class Notifier:
    """Sends letters to the owner and to chats."""

    def __init__(self, settings: LiveSettings, plugins: Plugins) -> None:
        self.outbox = Outbox(settings.current.home.root / "outbox.db", self.notify_owner)
        self._settings = settings
        self._plugins = plugins
        self._loop = asyncio.get_running_loop()
        self._notices: deque[Letter] = deque()
        self._notice_added = asyncio.Event()

    async def send(self, *letters: Letter) -> None:
        owner = self._settings.current.config.file.system.notify
        await self.outbox.put(*(replace(x, to=owner) if x.to == "owner" else x for x in letters))

    def notify_owner(self, text: str) -> None:
        """May be called from any thread. `post_notices` takes it to the outbox."""
        self._notices.append(Letter(f"notice-{os.urandom(8).hex()}", "owner", text))
        self._loop.call_soon_threadsafe(self._notice_added.set)

    async def post_notices(self) -> None:
        """Until cancelled. After an `OSError` it can be called again, and nothing is lost."""
        while True:
            self._notice_added.clear()
            while self._notices:
                await self.send(self._notices[0])
                self._notices.popleft()
            await self._notice_added.wait()

    async def announce_end(self, turn: QueuedTurn, ended: TurnEnded) -> None:
        """It may be called again for the same turn: each letter is posted only once."""
        message, principal = turn.accepted, turn.accepted.principal
        event = TurnEnding(turn.session, turn.agent, message, ended)
        text = ended.content if ended.stop == "done" else ended.message
        about = (turn.session, turn.number, ended.stop, ended.files)
        letters = []
        silent = principal.via == "job" and ended.stop == "done" and is_silent(text)
        if message.deliver and not silent:
            letters.append(Letter(event.letter_id("answer"), message.deliver, text, *about))
        nobody_waits = not (message.deliver or principal.via) and principal.scope == "owner"
        if turn.resumed and ended.stop != "cancelled" and (nobody_waits or turn.parked):
            outcome = f"It has now finished:\n\n{text}" if ended.stop == "done" else text
            news = f"A turn in session {turn.session} was cut short by a crash. {outcome}"
            letters.append(Letter(event.letter_id("resumed"), "owner", news, *about))
        await self.send(*letters)
        await self._plugins.emit(event, must_be_stored=True)
