"""Answers an editor's requests. Each method is named as the `acp` library calls it."""

import asyncio
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import acp
from acp import RequestError, schema

from crabtalk import __version__
from crabtalk.acp import options
from crabtalk.acp.commands import available_commands
from crabtalk.acp.prompts import Block
from crabtalk.acp.thread import Thread
from crabtalk.acp.turn import answer
from crabtalk.client import Client, DaemonError
from crabtalk.config.names import DEFAULT_AGENT
from crabtalk.protocol import pb

INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
NEW_THREAD_ID = re.compile(r"editor-[0-9a-f]{32}")


async def serve(agent: str) -> None:
    """Until the editor closes standard input. Running turns go on in the daemon."""
    answering = EditorAgent(Client(channel="editor"), agent or DEFAULT_AGENT)
    await acp.run_agent(cast(acp.Agent, answering))  # It lacks only the optional methods.


class EditorAgent:
    """The agent's side of one connection, with the threads that the editor has open."""

    def __init__(self, client: Client, agent: str) -> None:
        self._client = client
        self._agent = agent
        self._threads: dict[str, Thread] = {}
        self._announcements: set[asyncio.Task[None]] = set()

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="crabtalk", version=__version__),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
                prompt_capabilities=schema.PromptCapabilities(
                    image=True, audio=True, embedded_context=True
                ),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities()
                ),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        with _explained():
            if not (await self._client.start()).model:
                raise DaemonError(412, "No model is set up. Run `crabtalk` in a terminal first.")
            thread = self._open(f"editor-{os.urandom(16).hex()}", cwd, mcp_servers)
            modes, settings = await options.modes(thread), await options.settings(thread)
        self._announce_commands(thread)
        return schema.NewSessionResponse(session_id=thread.id, modes=modes, config_options=settings)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _explained():
            detail = await self._stored(session_id)
            thread = self._open(session_id, cwd, mcp_servers)
            if detail:
                await thread.load(detail)
            modes, settings = await options.modes(thread), await options.settings(thread)
        self._announce_commands(thread)
        return schema.LoadSessionResponse(modes=modes, config_options=settings)

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        with _explained():
            found = await self._client.sessions(cwd=cwd)
        listed = [
            schema.SessionInfo(
                session_id=str(info.id), cwd=info.cwd, title=info.title, updated_at=info.updated_at
            )
            for info in found
            if info.cwd and info.created_by == "user" and not info.via
        ]
        return schema.ListSessionsResponse(sessions=listed)

    async def set_session_mode(
        self, session_id: str, mode_id: str, **_: Any
    ) -> schema.SetSessionModeResponse:
        await self.set_config_option("mode", session_id, mode_id)
        return schema.SetSessionModeResponse()

    async def set_config_option(
        self, config_id: str, session_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        thread = self._thread(session_id)
        with _explained():
            await options.choose(thread, config_id, str(value))
            settings = await options.settings(thread)
        return schema.SetSessionConfigOptionResponse(config_options=settings)

    async def prompt(self, session_id: str, prompt: list[Block], **_: Any) -> schema.PromptResponse:
        with _explained():
            return schema.PromptResponse(stop_reason=await answer(self._thread(session_id), prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        with _explained():
            await self._thread(session_id).cancel()

    def _open(self, thread_id: str, cwd: str, mcp_servers: Sequence[Any] | None) -> Thread:
        if not (Path(cwd).is_absolute() and os.path.isdir(cwd)):  # noqa: PTH112
            raise DaemonError(400, f"The folder {cwd[:300]!r} must exist, and be a full path.")
        thread = Thread(thread_id, self._client, self._editor, self._agent, Path(cwd))
        thread.servers = {server.name: _as_block(server) for server in mcp_servers or ()}
        self._threads[thread_id] = thread
        return thread

    def _thread(self, thread_id: str) -> Thread:
        if thread_id not in self._threads:
            raise RequestError.session_not_found(thread_id)
        return self._threads[thread_id]

    async def _stored(self, thread_id: str) -> pb.SessionDetail | None:
        """None for a thread in which nothing has been said, or whose session has been deleted."""
        if re.fullmatch(r"[0-9]{1,15}", thread_id):
            return await self._client.session(int(thread_id))
        if not NEW_THREAD_ID.fullmatch(thread_id):
            raise RequestError.session_not_found(thread_id)
        found = (await self._client.request(sessions=pb.Sessions(key=thread_id))).sessions.sessions
        return await self._client.session(found[0].id) if found else None

    def _announce_commands(self, thread: Thread) -> None:
        """In a task, since the editor must first have the reply that names the thread."""

        async def announce() -> None:
            with suppress(DaemonError, ConnectionError):
                await thread.update(await available_commands(self._client, thread.cwd))

        task = asyncio.create_task(announce())
        self._announcements.add(task)
        task.add_done_callback(self._announcements.discard)


def _as_block(server: Any) -> dict[str, Any]:
    """As a `.mcp.json` would have it. ACP gives variables and headers as lists."""
    block: dict[str, Any] = server.model_dump(exclude_none=True)
    for key in block.keys() & {"env", "headers"}:
        block[key] = {entry["name"]: entry["value"] for entry in block[key]}
    return block


@contextmanager
def _explained() -> Iterator[None]:
    """An editor shows an error's message, which would otherwise be only "Internal error"."""
    try:
        yield
    except DaemonError as error:
        code = INVALID_PARAMS if 400 <= error.code < 500 else INTERNAL_ERROR
        raise RequestError(code, str(error)) from None
