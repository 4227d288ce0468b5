"""Make the link that opens a Telegram group to all its members."""

from typing import Any

from crabtalk.config import invitations
from crabtalk.sdk import (
    Command,
    CommandContext,
    CommandReply,
    HarmlessArguments,
    Plugin,
    Refused,
    Tool,
    ToolContext,
    ToolError,
)


class CoworkConnect(HarmlessArguments, frozen=True):
    """Make a link and QR code that add this bot to a Telegram group, as a team workspace."""


class CoworkPlugin(Plugin):
    """Gives the owner that link, as a tool and as `/cowork`."""

    order = 120

    def tools(self) -> list[Tool[Any]]:
        return [Tool("cowork_connect", CoworkConnect, self.cowork_connect, deferred=True)]

    def commands(self) -> list[Command]:
        return [Command("cowork", "Open a Telegram group to all its members", self.cowork)]

    async def cowork_connect(self, call: CoworkConnect, context: ToolContext) -> str:
        if not context.principal.owner:
            raise ToolError("Only the owner can open a group.")
        link = invitations.cowork_link(self.host.home)
        if not link:
            raise ToolError(invitations.NO_TELEGRAM)
        context.attach(invitations.qr_picture(self.host.home, link))
        advice = invitations.COWORK_ADVICE
        return f"{link}\nIts QR code goes with your answer. Tell the user: {advice}"

    async def cowork(self, context: CommandContext) -> CommandReply:
        link = invitations.cowork_link(self.host.home)
        if not link:
            raise Refused(400, invitations.NO_TELEGRAM)
        picture = invitations.qr_picture(self.host.home, link)
        return CommandReply(invitations.COWORK_ADVICE, (picture,), link, "Add to Group")
