"""A whole channel from another package. Each message is a text file in a folder.

A file `in/SENDER.NUMBER.txt` is a message to the bot, and its answers appear in `out/CHAT/`.
"""

import asyncio
import shutil
import time
from pathlib import Path
from typing import ClassVar

from crabtalk.channels import (
    Adapter,
    Address,
    ChannelSettings,
    Incoming,
    Rejected,
    TextFormat,
    Unusable,
)


class FolderSettings(ChannelSettings, frozen=True, kw_only=True):
    """The `[channels.folderchat]` table."""

    folder: str = ""
    token: str = ""


class FolderChat(Adapter):
    """The adapter, which the entry point names."""

    name = "folderchat"
    text_format = TextFormat(limit=4000)
    settings_class = FolderSettings
    secrets: ClassVar = {"token": "Token"}
    login_guide = "The token is in the folder's file `token`."

    @property
    def folder(self):
        return Path(self.settings.current.folder)

    async def connect(self):
        if self.settings.current.token != (self.folder / "token").read_text():
            raise Unusable("The token is wrong. Set `token` in [channels.folderchat].")
        return str(self.folder)

    async def listen(self, inbox):
        files = sorted((self.folder / "in").glob("*.txt"))
        inbox.receive([self._message(file) for file in files])
        for file in files:
            file.unlink()
        await asyncio.sleep(0.05)

    async def send(self, to, message):
        name = f"{time.time_ns()}.txt"
        (self._out(to) / name).write_text(message.text)
        return name

    async def upload(self, to, path):
        shutil.copy(path, self._out(to))

    def download(self, attachment):
        raise Rejected("this channel receives no files")

    async def aclose(self):
        return

    def _message(self, file):
        sender = file.name.partition(".")[0]
        return Incoming(
            id=file.name,
            address=Address(sender),
            private=True,
            sender=sender,
            text=file.read_text(),
        )

    def _out(self, to):
        if not to.chat.isalnum():
            raise Rejected(f"{to} is not a sender's name")
        folder = self.folder / "out" / to.chat
        folder.mkdir(parents=True, exist_ok=True)
        return folder
