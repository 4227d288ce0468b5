"""Slash commands in an editor. The commands themselves are in `crabtalk.client.commands`."""

from pathlib import Path

from acp import schema

from crabtalk.acp import options
from crabtalk.acp.thread import Thread
from crabtalk.client import Client
from crabtalk.client.commands import (
    all_commands,
    commands_for,
    find_command,
    listed_in,
    run_command,
)
from crabtalk.client.conversation import (
    CommandError,
    Conversation,
    ConversationState,
    Prompt,
    Reply,
)
from crabtalk.client.describe import fenced
from crabtalk.config.slash import command_for

THE_EDITORS_OWN = ("cd", "clear", "resume", "stop")
"""The editor has its own ways to do these, so they are left out of its menu."""


class EditorConversation(Conversation):
    """The thread in which a command was typed. The editor sends one only between turns."""

    place = "editor"

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        state = ConversationState(
            session=thread.session,
            agent=thread.agent,
            model=thread.model,
            mode=thread.mode,
            effort=thread.effort,
            folder=thread.cwd,
            busy=False,
        )
        super().__init__(thread.client, state)

    async def set_model(self, model: str) -> None:
        self._thread.model = model
        await self._show_settings()

    async def set_mode(self, mode: str) -> None:
        self._thread.mode = mode
        await self._thread.update(schema.CurrentModeUpdate(current_mode_id=mode))
        await self._show_settings()

    async def set_effort(self, effort: str) -> None:
        self._thread.effort = effort
        await self._show_settings()

    async def set_folder(self, folder: Path) -> None:
        raise CommandError("Open that folder in your editor.")

    async def new_session(self) -> None:
        raise CommandError("Start a new thread in your editor.")

    async def open_session(self, session: int) -> Reply:
        raise CommandError("Open that session from your editor's history.")

    async def cancel(self) -> None:
        await self._thread.cancel()

    async def _show_settings(self) -> None:
        settings = await options.settings(self._thread)
        await self._thread.update(schema.ConfigOptionUpdate(config_options=settings))


async def prompt_for(thread: Thread, text: str) -> Prompt | None:
    """Carries out `text` if it is a command. Returns what the agent is to be sent, if anything."""
    try:
        found = find_command(text, await commands_for(text, thread.client), "editor")
        if found is None:
            return Prompt(text)
        reply = await run_command(EditorConversation(thread), *found)
    except CommandError as error:
        reply = Reply(text=str(error))
    if markdown := _markdown(reply):
        await thread.say(markdown)
    return reply.prompt


async def available_commands(client: Client, cwd: Path) -> schema.AvailableCommandsUpdate:
    commands = await all_commands(client)
    offered = {}
    for name, command in listed_in("editor", commands).items():
        hint = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=command.argument))
        if name not in THE_EDITORS_OWN:
            offered[name] = schema.AvailableCommand(
                name=name, description=command.summary, input=hint if command.argument else None
            )
    for skill in (await client.skills(cwd=cwd)).skills:
        name = command_for(skill.name)
        is_runnable = skill.enabled and not skill.only_for_model
        if is_runnable and (name not in commands or commands[name].yields_to_skill):
            offered[name] = schema.AvailableCommand(name=name, description=skill.description)
    return schema.AvailableCommandsUpdate(available_commands=list(offered.values()))


def _markdown(reply: Reply) -> str:
    rows = [f"{label}: {value}" for label, value in reply.table.items()]
    plain = "\n".join(filter(None, [*reply.items, *rows, reply.text, *reply.files]))
    parts = [fenced(plain) if plain else "", reply.markdown]
    if reply.diff:
        parts.append(fenced(reply.diff, "diff"))
    if reply.link not in reply.markdown:
        parts.append(reply.link)
    return "\n\n".join(filter(None, parts))
