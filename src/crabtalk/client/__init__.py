"""The Python API: everything that a program can ask of the daemon."""

import json
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from crabtalk.client.connection import Connection, DaemonError
from crabtalk.client.connector import DaemonConnector
from crabtalk.client.cron import CronRequests
from crabtalk.client.memory import MemoryRequests
from crabtalk.client.outbox import OutboxRequests
from crabtalk.client.stream import TurnStream
from crabtalk.client.tasks import TaskRequests
from crabtalk.config.home import Home
from crabtalk.config.text import utf8
from crabtalk.protocol import MAX_TEXT, pb

__all__ = ["Client", "DaemonError", "TurnOptions", "TurnStream"]


class TurnOptions(TypedDict, total=False):
    """The keyword arguments of `Client.send` and `Client.stream`."""

    agent: str
    session: int | None
    """The session to go on with. Without it or `resume`, a new one is started."""
    resume: bool
    """Go on with the latest session of the working folder, if there is one."""
    cwd: str | os.PathLike[str]
    """By default this process's."""
    model: str
    mode: str
    effort: str
    """How hard the model thinks: `none`, `minimal`, `low`, `medium`, `high`, `xhigh` or `max`."""
    typed: str
    """The slash command that the person typed, if the text was made from one."""
    allow: Sequence[str]
    max_cost_usd: float
    schema: Mapping[str, Any] | None
    """A JSON Schema that the answer must satisfy."""
    attended: bool
    """Whether you will answer questions and approvals. If not, they are refused at once."""
    key: str
    """Sending again with the same key starts nothing, and gives the turn of the first time."""
    deliver: str
    """Also put the answer in the outbox, for `owner` or `CHANNEL:CHAT`."""
    quotes_others: bool
    """The text holds other people's words, so the session counts as untrusted."""
    quotes_agent: str
    """Words of the agent's own that the text quotes. If from another session, they do so too."""
    files: Sequence[str | os.PathLike[str]]
    """They are copied before the message is acknowledged. One that cannot be used is error 415."""
    voice: bool
    """Add the answer, spoken, to its `files`, if a model can speak."""


class Client:
    """Talks to the daemon of `home`, starting it if need be. Failures are `DaemonError`s.

    `owner` is by default true for the sender `user` and false for any other. `group` names a
    shared chat, which has a memory of its own. The model is told the sender's `name`, and
    whether it is a `bot`. With `person`, the client acts as that person of the household.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        sender: str = "user",
        owner: bool | None = None,
        channel: str = "api",
        group: str = "",
        name: str = "",
        bot: bool = False,
        person: str = "",
        start: bool = True,
    ) -> None:
        self.home = Home(home)
        self._connector = DaemonConnector(self.home, start)
        self._sender = sender or "user"
        self._person = utf8(person)
        is_member = self._person not in ("", "owner")
        if is_member:
            self._sender, owner = f"person:{self._person}", False
        if owner is None:
            owner = self._sender == "user"
        self.is_owner = owner
        self._identity = pb.Principal(
            channel=channel, group=group, owner=owner, name=utf8(name), bot=bot
        )
        private = "owner" if owner else f"guest:{self._sender}"
        if is_member:
            private = self._sender
        self._scope = f"group:{group}" if group else private
        self.memory = MemoryRequests(self.request, self._scope)
        self.outbox = OutboxRequests(self.request, self._open)
        # A guest is no person of the household, and so is refused.
        self.tasks = TaskRequests(
            self.request, self._open, self._person or ("" if owner else private)
        )
        self.cron = CronRequests(self.request, self._person)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        """Each call has a connection of its own, so there is nothing to close."""

    async def start(self, *, tcp: bool = False) -> pb.DaemonInfo:
        return await self._connector.ensure(tcp)

    async def stop(self) -> bool:
        """Let running turns finish and wait for the daemon to exit. False if none was running."""
        return await self._connector.stop()

    @property
    def launched(self) -> bool:
        """Whether this client had to start the daemon."""
        return self._connector.launched

    async def request(self, **request: Any) -> pb.ServerMessage:
        """Any request of the protocol that has one reply: `request(ping=pb.Ping())`."""
        with closing(await self._open(**request)) as connection:
            return await connection.receive()

    async def send(self, text: str, **options: Unpack[TurnOptions]) -> pb.StreamEnd:
        """Run a turn to its end. Check `stop`: `content` is a whole answer only if it is `done`."""
        return await (await self.stream(text, **options)).result()

    async def stream(self, text: str, **options: Unpack[TurnOptions]) -> TurnStream:
        """Returns once the message is on disk. If a turn is running there, this one waits."""
        turn = pb.TurnOptions(
            principal=self._principal(options.get("attended", False)),
            model=options.get("model"),
            mode=options.get("mode"),
            effort=options.get("effort"),
            typed=_checked(options.get("typed", "")),
            allow=options.get("allow"),
            env={utf8(name): utf8(value) for name, value in os.environ.items()},
            same_folder=True,
            files=_paths(options.get("files", ())),
            voice=options.get("voice"),
            key=utf8(options.get("key", "")),
            deliver=utf8(options.get("deliver", "")),
            quotes_others=options.get("quotes_others"),
            quotes_agent=utf8(options.get("quotes_agent", "")),
            max_cost_usd=options.get("max_cost_usd"),
            schema=None if options.get("schema") is None else json.dumps(options["schema"]),
        )
        message = pb.StreamMsg(
            agent=options.get("agent"),
            content=_checked(text),
            session=options.get("session"),
            sender=self._sender,
            cwd=utf8(str(Path(options.get("cwd", ".")).absolute())),
            new_chat=not options.get("resume"),
            options=turn,
        )
        return await TurnStream.begin(await self._open(stream=message))

    async def attach(self, session: int, turn: int = 0, after: int = 0) -> TurnStream:
        """Follow a turn (by default the running or latest one) from the event after `after`."""
        request = pb.AttachMsg(session=session, turn=turn, after=after)
        return await TurnStream.begin(await self._open(attach=request), after)

    async def steer(
        self,
        session: int,
        text: str,
        *,
        key: str = "",
        files: Sequence[str | os.PathLike[str]] = (),
        quotes_agent: str = "",
    ) -> bool:
        """Add to the running turn. False, and nothing is sent, if none of ours is running."""
        message = pb.SteerMsg(
            session=session,
            content=_checked(text),
            sender=self._sender,
            principal=self._principal(),
            key=utf8(key),
            files=_paths(files),
            quotes_agent=utf8(quotes_agent),
        )
        try:
            await self.request(steer=message)
        except DaemonError as error:
            if error.code != 409:
                raise
            return False
        return True

    async def cancel(self, session: int, turn: int = 0) -> None:
        """End one turn, or by default the running one and all that wait."""
        await self.request(cancel=pb.CancelMsg(session=session, turn=turn))

    async def approve(self, session: int, question: str, verdict: str, reason: str = "") -> None:
        """`verdict` is `once`, `session`, `always` or `deny`."""
        message = pb.ApproveMsg(session=session, id=question, verdict=verdict, reason=reason)
        await self.request(approve=message)

    async def answer(self, session: int, question: str, answers: Mapping[str, str]) -> None:
        """`answers` maps each question's text to the chosen label, or to free text."""
        content = json.dumps(dict(answers), ensure_ascii=False)
        await self.request(
            reply_to_ask=pb.ReplyToAsk(session=session, id=question, content=content)
        )

    async def sessions(
        self, *, limit: int = 0, closed: bool = False, cwd: str | os.PathLike[str] | None = None
    ) -> list[pb.SessionInfo]:
        """Newest first."""
        folder = utf8(str(Path(cwd).resolve())) if cwd else ""
        request = pb.Sessions(limit=limit, closed=closed, cwd=folder, person=self._person)
        reply = await self.request(sessions=request)
        return list(reply.sessions.sessions)

    async def session(self, session: int, *, redact: bool = False) -> pb.SessionDetail:
        """The session with all of its messages; with `redact`, without the daemon's secrets."""
        whole = pb.SessionDetail()
        more = True
        while more:
            request = pb.GetSessionMsg(session=session, offset=len(whole.messages), redact=redact)
            page = (await self.request(get_session=request)).session_detail
            more, page.more = page.more, False
            whole.MergeFrom(page)
        return whole

    async def latest_session(
        self, agent: str, cwd: str | os.PathLike[str]
    ) -> pb.SessionInfo | None:
        """The newest session that this sender had with `agent` in that folder."""
        for info in await self.sessions(cwd=cwd):
            if info.agent == agent and info.created_by == self._sender:
                return info
        return None

    async def search_sessions(
        self, query: str, *, limit: int = 0, scope: str = ""
    ) -> list[pb.SessionMatch]:
        """Messages, the best first: by default of this client's scope, and with `*` of all."""
        request = pb.SearchSessionsMsg(
            query=utf8(query), limit=limit, scope=utf8(scope or self._scope)
        )
        return list((await self.request(search_sessions=request)).session_matches.matches)

    async def kill(self, session: int) -> None:
        await self.request(kill=pb.KillMsg(session=session))

    async def delete_session(self, session: int) -> pb.ErasureReport:
        """Erase it and its subagents from every store. This cannot be undone."""
        request = pb.DeleteSessionMsg(session=session)
        return (await self.request(delete_session=request)).erasure_report

    async def rename(self, session: int, title: str) -> None:
        await self.request(rename=pb.RenameMsg(session=session, title=utf8(title)))

    async def compact(self, session: int) -> str:
        """Summarise the conversation now, and return the summary."""
        return (await self.request(compact=pb.CompactMsg(session=session))).compact.summary

    async def undo(self, session: int, edits: str = "refuse") -> pb.UndoResult:
        """`edits` says what to do about files changed since: `refuse`, `keep` or `overwrite`."""
        return (await self.request(undo=pb.UndoMsg(session=session, edits=edits))).undo_result

    async def redo(self, session: int, edits: str = "refuse") -> pb.UndoResult:
        """Take back the session's last undo."""
        return (await self.request(redo=pb.UndoMsg(session=session, edits=edits))).undo_result

    async def turns(self, session: int) -> list[pb.TurnInfo]:
        """The conversation's latest 1,000 turns, oldest first."""
        reply = await self.request(list_turns=pb.ListTurnsMsg(session=session))
        return list(reply.turn_list.turns)

    async def rewind(
        self,
        session: int,
        turn: int,
        *,
        conversation: bool = True,
        files: bool = True,
        edits: str = "refuse",
    ) -> pb.UndoResult:
        """Go back to just before a turn. `edits` is as for `undo`."""
        request = pb.RewindMsg(
            session=session, turn=turn, conversation=conversation, files=files, edits=edits
        )
        return (await self.request(rewind=request)).undo_result

    async def fork(self, session: int, turn: int = 0) -> pb.SessionInfo:
        """A new session with the turns up to `turn`, or by default all that have ended."""
        return (await self.request(fork=pb.ForkMsg(session=session, turn=turn))).session_info

    async def diff(self, session: int, *, whole_session: bool = False) -> pb.DiffResult:
        """What the latest turn that changed files did to them, or what all the turns did."""
        request = pb.GetDiffMsg(session=session, whole_session=whole_session)
        return (await self.request(get_diff=request)).diff_result

    async def approvals(self) -> list[pb.Waiting]:
        reply = await self.request(list_approvals=pb.ListApprovalsMsg())
        return list(reply.approval_list.approvals)

    async def usage(self, days: int = 30, session: int = 0, *, own: bool = False) -> pb.UsageReport:
        """With `own`, only the calls that were made for this client's sender."""
        request = pb.GetUsageMsg(days=days, session=session, person=self._person)
        if own and not self._person:
            request.person = "owner" if self.is_owner else f"guest:{self._sender}"
        return (await self.request(get_usage=request)).usage_report

    async def skills(self, *, cwd: str | os.PathLike[str] | None = None) -> pb.SkillList:
        """With `cwd`, those of the project in that folder too."""
        message = pb.ListSkillsMsg(cwd=utf8(str(Path(cwd).absolute())) if cwd else "")
        return (await self.request(list_skills=message)).skill_list

    async def commands(self) -> list[pb.CommandInfo]:
        """The slash commands that plug-ins bring."""
        reply = await self.request(list_commands=pb.ListCommandsMsg())
        return list(reply.command_list.commands)

    async def run_command(
        self, name: str, argument: str = "", *, session: int = 0, cwd: str | os.PathLike[str] = "."
    ) -> pb.CommandReply:
        """Run a plug-in's slash command."""
        message = pb.RunCommandMsg(
            name=utf8(name),
            argument=_checked(argument),
            session=session,
            cwd=utf8(str(Path(cwd).absolute())),
            sender=self._sender,
            principal=self._principal(),
        )
        return (await self.request(run_command=message)).command_reply

    async def default_mode(self) -> str:
        """The permission mode of a turn that names none."""
        config = json.loads((await self.request(get_config=pb.GetConfig())).config.config)
        return str(config.get("permissions", {}).get("mode", "auto"))

    async def mcps(self) -> list[pb.McpInfo]:
        return list((await self.request(list_mcps=pb.ListMcpsMsg())).mcp_list.mcps)

    async def agents(self) -> list[pb.AgentInfo]:
        return list((await self.request(list_agents=pb.ListAgentsMsg())).agent_list.agents)

    async def models(self) -> list[pb.ModelInfo]:
        return list((await self.request(list_models=pb.ListModelsMsg())).model_list.models)

    async def reload(self) -> None:
        """Read the settings again, with this process's environment."""
        environ = {utf8(name): utf8(value) for name, value in os.environ.items()}
        await self.request(reload=pb.ReloadMsg(env=environ))

    async def events(self) -> AsyncGenerator[pb.AgentEventMsg]:
        """What every session is doing, from now on."""
        request = pb.SubscribeEvents(extended=True)
        with closing(await self._open(subscribe_events=request)) as connection:
            while True:
                yield (await connection.receive()).agent_event

    async def _open(self, **request: Any) -> Connection:
        message = pb.ClientMessage(**request)
        connection = await self._connector.connect()
        connection.send(message)
        return connection

    def _principal(self, attended: bool = False) -> pb.Principal:
        principal = pb.Principal(attended=attended)
        principal.MergeFrom(self._identity)
        return principal


def _paths(files: Sequence[str | os.PathLike[str]]) -> list[str]:
    return [utf8(str(Path(file).absolute())) for file in files]


def _checked(text: str) -> str:
    if len(text.encode(errors="replace")) > MAX_TEXT:
        raise DaemonError(
            413, "The message is over 4 MiB. Save it in a file, and name that instead."
        )
    return utf8(text)
