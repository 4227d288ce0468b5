"""Slash commands in the browser. The commands themselves are in `crabtalk.client.commands`."""

from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from crabllm.server.admin.editing import validated
from crabllm.server.dash import Body
from crabtalk.client import Client
from crabtalk.client.commands import all_commands, listed_in
from crabtalk.client.conversation import CommandError, Conversation, ConversationState, Reply
from crabtalk.config.names import DASHBOARD_CHANNEL
from crabtalk.config.slash import command_for
from crabtalk.daemon.choices import Choices
from crabtalk.daemon.dash import AgentDashboard


class MenuRequest(Struct, frozen=True):
    """The folder whose skills are to be listed too."""

    folder: str = ""


class BrowserConversation(Conversation):
    """The page in which a command was typed. The command changes `choices`, for it to take up."""

    place = "browser"
    extra_help: ClassVar = {
        "Enter, Shift+Enter": "Send, or start a new line",
        "Esc": "Stop the running turn",
    }

    def __init__(self, client: Client, state: ConversationState, choices: Choices) -> None:
        super().__init__(client, state)
        self.choices = choices
        self.draft = ""
        """For the page to put in its message box."""

    def destination(self) -> str:
        return "owner"

    async def set_model(self, model: str) -> None:
        self.choices.model = model

    async def set_mode(self, mode: str) -> None:
        self.choices.mode = mode

    async def set_effort(self, effort: str) -> None:
        self.choices.effort = effort

    async def set_folder(self, folder: Path) -> None:
        self.choices.folder = str(folder)

    async def new_session(self) -> None:
        self.choices.session = 0
        self.choices.agent, self.choices.folder = self.state.agent, str(self.state.folder)
        self.choices.model, self.choices.mode = self.state.model, self.state.mode
        self.choices.effort = self.state.effort

    async def open_session(self, session: int) -> Reply:
        await self.client.turns(session)  # It fails if there is no such session.
        self.choices.session = session
        return Reply()

    async def cancel(self) -> None:
        await self.client.cancel(self.state.session)

    async def rewound(self, text: str) -> None:
        self.draft = text

    async def restart_daemon(self) -> None:
        raise CommandError(
            "The daemon serves this page, so nothing here could start it again. "
            "Run `crabtalk --restart`, or send /restart in a chat app."
        )


def client_of(dash: AgentDashboard) -> Client:
    """Commands are written for a client, so the daemon is its own."""
    return Client(dash.daemon.home.root, channel=DASHBOARD_CHANNEL, start=False)


async def menu(dash: AgentDashboard, body: Body) -> list[Body]:
    """The commands and the skills that can be typed."""
    client = client_of(dash)
    commands = await all_commands(client)
    offered = {
        name: {"name": name, "argument": command.argument, "summary": command.summary}
        for name, command in listed_in("browser", commands).items()
    }
    for skill in (await client.skills(cwd=validated(body, MenuRequest).folder)).skills:
        name = command_for(skill.name)
        is_runnable = skill.enabled and not skill.only_for_model
        if is_runnable and (name not in commands or commands[name].yields_to_skill):
            offered[name] = {"name": name, "argument": "[TEXT]", "summary": skill.description}
    return list(offered.values())
