"""Slash commands in a chat. The commands themselves are in `crabtalk.client.commands`."""

import time
from pathlib import Path
from typing import get_args

from crabtalk.channels.access import agent_for, command_in
from crabtalk.channels.adapter import Button, Incoming
from crabtalk.channels.channel import Channel
from crabtalk.channels.dispatch import dispatch
from crabtalk.channels.progress import FollowedTurn
from crabtalk.channels.text.markdown import literal
from crabtalk.client import Client
from crabtalk.client.commands import (
    OWNER_ONLY,
    all_commands,
    commands_for,
    find_command,
    listed_in,
    run_command,
)
from crabtalk.client.conversation import CommandError, Conversation, ConversationState, Reply
from crabtalk.client.describe import fenced
from crabtalk.config.channels import RespondTo
from crabtalk.config.home import default_workspace
from crabtalk.protocol import pb


class ChatConversation(Conversation):
    """The chat or thread in which a command was sent."""

    place = "chat"

    def __init__(self, channel: Channel, message: Incoming) -> None:
        self._channel = channel
        self._message = message
        self._chat = channel.chat(message.address)
        client = channel.client_for(message)
        state = ConversationState(
            session=self._chat.session,
            agent=agent_for(channel.settings.current, message),
            model=self._chat.model,
            mode=self._chat.mode,
            effort=self._chat.effort,
            folder=Path(self._chat.cwd or default_workspace()),
            busy=bool(self._turns_to_stop(client)),
            is_group=not message.private,
        )
        super().__init__(client, state)

    async def set_model(self, model: str) -> None:
        self._chat.model = model
        self._save()

    async def set_mode(self, mode: str) -> None:
        self._chat.mode = mode
        self._save()

    async def set_effort(self, effort: str) -> None:
        self._chat.effort = effort
        self._save()

    async def set_folder(self, folder: Path) -> None:
        self._chat.cwd = str(folder)
        self._save()

    async def new_session(self) -> None:
        await self.cancel()
        self._chat.switch(0)
        self._chat.overheard = []
        self._save()

    async def sessions(self) -> list[pb.SessionInfo]:
        """A group sees only its own: it must not learn even the titles of other sessions."""
        own = (self._chat.session, *self._chat.earlier)
        return [
            info
            for info in await super().sessions()
            if info.id in own or (self._message.private and not info.via)
        ]

    async def open_session(self, session: int) -> Reply:
        titles = {info.id: info.title for info in await self.sessions()}
        if session not in titles:
            raise CommandError("This chat has no such session. /sessions lists them.")
        self._chat.switch(session)
        self._chat.agent = self.state.agent
        self._save()
        return Reply(text=f"Going on with session {session}: {titles[session] or 'Untitled'}")

    async def cancel(self) -> None:
        # Last first, or a turn that waits would start when the one before it ends.
        for turn in reversed(self._turns_to_stop(self.client)):
            await self._channel.daemon.cancel(turn.session, turn.number)

    async def restart_daemon(self) -> None:
        # First, or a crash during the restart would handle the message again and again.
        self._channel.store.done(self._message)
        await super().restart_daemon()

    def destination(self) -> str:
        return f"{self._channel.adapter.name}:{self._message.address}"

    async def health(self) -> tuple[dict[str, str], list[str]]:
        channel = self._channel
        name = channel.adapter.name
        rows = {
            name: f"last heard from {time.time() - channel.last_contact_at:.0f} s ago",
            "Waiting to be sent": str(len(await channel.daemon.outbox.waiting(name))),
        }
        problem = channel.settings.problem
        return rows, [problem] if problem else []

    async def respond_to(self, choice: str) -> Reply:
        settings, chat = self._channel.settings, self._message.address.chat
        where = "this group" if self.state.is_group else "groups"
        choices = get_args(RespondTo)
        if choice not in choices:
            current = settings.current.policy(chat)
            return Reply(text=f"In {where} it is {current}. Choose: {', '.join(choices)}.")
        table = ("groups", chat) if self.state.is_group else ()
        settings.save({"respond_to": choice}, *table)
        return Reply(text=f"In {where} it is now {choice}.")

    def _turns_to_stop(self, client: Client) -> list[FollowedTurn]:
        """The owner can cancel anybody's turns here, and a guest only their own."""
        turns = (progress.turn for progress in self._channel.turns_at(self._message.address))
        return [turn for turn in turns if client.is_owner or turn.sender == self._message.sender]

    def _save(self) -> None:
        self._channel.chats.put(self._message.address, self._chat)


async def handle_command(channel: Channel, message: Incoming, is_retry: bool) -> None:
    """Carry out a slash command, or pass on one that is for the agent, such as a skill."""
    conversation = ChatConversation(channel, message)
    name, _ = command_in(message)
    text = message.text.strip()
    try:
        commands = await commands_for(text, channel.daemon)
        for_guests = name in commands and commands[name].for_guests
        if not (conversation.client.is_owner or for_guests):  # Goals and skills too.
            raise CommandError(OWNER_ONLY)
        found = find_command(text, commands, "chat")
        if found is None:
            await dispatch(channel, message, is_retry)
            return
        reply = await run_command(conversation, *found)
    except CommandError as error:
        reply = Reply(text=str(error))
    markdown = _markdown(reply)
    buttons = [Button(reply.link_label or "Open", url=reply.link)] if reply.link else []
    if markdown or reply.files:
        channel.reply(message, markdown, buttons, reply.files)
    if reply.prompt:
        await dispatch(channel, message, is_retry, reply.prompt)


async def command_menu(channel: Channel) -> dict[str, str]:
    """Each command's name with its summary, for platforms that show a menu."""
    commands = listed_in("chat", await all_commands(channel.daemon))
    return {name: command.summary for name, command in commands.items()}


def _markdown(reply: Reply) -> str:
    rows = [f"{label}: {value}" for label, value in reply.table.items()]
    lines = [*reply.items, *rows, *reply.text.splitlines()]
    parts = ["\n".join(map(literal, lines)), reply.markdown]
    if reply.diff:
        parts.append(fenced(reply.diff, "diff"))
    if reply.link not in reply.markdown:  # Not every platform has buttons.
        parts.append(literal(reply.link))
    return "\n\n".join(part for part in parts if part)
