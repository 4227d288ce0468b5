"""One session with one server. A single task opens and closes it, as the SDK's scopes require."""

import asyncio
import errno
import logging
import math
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import Client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from crabllm.programs import find_program, safe_environ
from crabtalk import __version__
from crabtalk.config.foreign.mcp import expanded
from crabtalk.config.schema import McpSettings
from crabtalk.plugins.mcp import elicitation, oauth, results
from crabtalk.plugins.mcp.entry import ServerEntry, SessionExpired, Unavailable, is_remote
from crabtalk.plugins.mcp.pins import ToolDefinition
from crabtalk.plugins.mcp.repairs import repair_results
from crabtalk.plugins.mcp.stdio import (
    MAX_MESSAGE_BYTES,
    SHUTDOWN_GRACE_S,
    Pipes,
    child_process,
    process_streams,
    sandboxed_process,
)
from crabtalk.sdk import Host, Output, ToolContext, ToolError

MAX_TOOLS = 1000
MAX_PAGES = 100
MAX_DESCRIPTION_CHARACTERS = 4000
IN_SANDBOX = (
    "It may load the project's code, so it runs in the sandbox, where it can only read the "
    "project and reach the hosts that need no approval"
)
CLIENT_INFO = types.Implementation(name="crabtalk", version=__version__)


class Connection:
    """An MCP client session, over standard input and output or over HTTP."""

    def __init__(self, name: str, entry: ServerEntry, host: Host) -> None:
        self._name = name
        self._entry = entry
        self._settings = entry.settings
        self._host = host
        self._home = host.home
        self._log = host.home.log.with_name(f"mcp-{name}.log")
        self._client: Client | None = None
        self._scope = anyio.CancelScope(
            deadline=anyio.current_time() + self._settings.startup_timeout
        )
        self._settled = asyncio.Event()
        self._ending = asyncio.Event()
        self._end_reason = ""
        self._refusal_status = 0
        """The HTTP status with which the server last turned a request away."""
        self._calls: list[tuple[ToolContext, asyncio.Timeout]] = []
        self._request_count = 0
        self.tools_changed = True
        self._task = asyncio.create_task(self._run_session())

    @property
    def has_opened(self) -> bool:
        return self._client is not None

    @property
    def is_open(self) -> bool:
        return self.has_opened and not self._ending.is_set()

    async def open(self) -> None:
        await self._settled.wait()
        if not self.is_open:
            await self.aclose()
            raise Unavailable(self._failure_message())

    async def aclose(self) -> None:
        self._end("was stopped")
        await asyncio.shield(self._task)

    async def tools(self) -> list[ToolDefinition]:
        assert self._client
        self.tools_changed = False
        try:
            async with self._request(self._settings.startup_timeout):
                tools = await list_tools(self._client)
        except (Unavailable, ToolError) as error:
            self.tools_changed = True
            if isinstance(error, Unavailable):
                raise
            raise Unavailable(f"would not list its tools: {str(error)[:300]}") from None
        wanted, unwanted = self._settings.enabled_tools, self._settings.disabled_tools
        return [t for t in tools if t.name not in unwanted and (t.name in wanted or not wanted)]

    async def call(self, name: str, arguments: dict[str, Any], context: ToolContext) -> Output:
        assert self._client
        async with self._request(self._settings.timeout) as timeout:
            with self._serving(context, timeout):
                result = await self._client.call_tool(name, arguments)
        output = await asyncio.to_thread(results.output_of, result, context.output_dir)
        if result.is_error:
            raise ToolError(output.text)
        return output

    @contextmanager
    def _serving(self, context: ToolContext, timeout: asyncio.Timeout) -> Iterator[None]:
        call = (context, timeout)
        self._calls.append(call)
        try:
            yield
        finally:
            self._calls = [other for other in self._calls if other is not call]

    @asynccontextmanager
    async def _request(self, seconds: float) -> AsyncIterator[asyncio.Timeout]:
        """When it is cancelled or times out, the SDK tells the server."""
        self._request_count += 1
        alone = not self._calls
        number = self._request_count
        self._refusal_status = 0
        try:
            async with asyncio.timeout(seconds) as timeout:
                yield timeout
        except TimeoutError:
            raise Unavailable(
                f"did not answer within {seconds:g} seconds (its `timeout`). "
                "The call was cancelled, but may have had its effect."
            ) from None
        except Exception as error:
            lost = isinstance(error, ConnectionClosedError) or not self.is_open
            if not (lost or self._refusal_status):
                raise ToolError(f"The server answered with an error: {cause_of(error)}") from None
            if not lost:
                self._end(f"refused the request: {cause_of(error)}")
            await self.aclose()
            # With other requests under way, the refusal may have been for one of those.
            if self._refusal_status in (400, 404) and alone and number == self._request_count:
                raise SessionExpired(self._failure_message()) from None
            raise Unavailable(self._failure_message()) from None

    async def _run_session(self) -> None:
        silence_library_logs()
        try:
            async with AsyncExitStack() as stack:
                transport = await self._transport(stack)
                with self._scope:
                    async with Client(
                        transport,
                        client_info=CLIENT_INFO,
                        message_handler=self._on_message,
                        elicitation_callback=self._elicit,
                        elicitation_capabilities=types.ElicitationCapability(),
                        validate_tool_results=False,
                        middleware=[repair_results],
                        cache=None,
                    ) as client:
                        if not self._ending.is_set():
                            self._client = client
                            self._scope.deadline = math.inf
                        self._settled.set()
                        await self._ending.wait()
                self._end(f"did not start within {self._settings.startup_timeout:g} seconds")
        except Exception as error:
            if self._end_reason in ("", "was stopped"):
                self._end_reason = describe_failure(error, self._settings)
        finally:
            self._ending.set()
            self._settled.set()

    async def _transport(self, stack: AsyncExitStack) -> Any:
        settings = self._settings
        if settings.url:
            auth = oauth.unattended_auth(oauth.TokenStore(self._home, self._name, settings))
            http = await stack.enter_async_context(http_client(settings, auth))
            http.event_hooks["response"].append(self._note_status)
            return http_transport(settings, http)
        streams = process_streams(self._process(), self._log, self._end)
        return nullcontext(await stack.enter_async_context(streams))

    def _process(self) -> AbstractAsyncContextManager[Pipes]:
        settings, project = self._settings, self._entry.project
        own = {name: _with_home(value) for name, value in settings.env.items()}
        environ = safe_environ(self._host.environ_without_secrets()) | own
        command = list(map(_with_home, [expanded(settings.command, environ), *settings.args]))
        if project and self._entry.is_sandboxed:
            home = self._home.sandbox_homes / f"mcp-{self._name}"
            return sandboxed_process(self._host, project, home, command, own, self._cwd(project))
        # Never in a project: `npx` would run what the agent puts in node_modules.
        folder = self._entry.checkout or self._home.mcp / self._name
        folder.mkdir(parents=True, exist_ok=True)
        if "/" not in command[0]:
            program = find_program(command[0], environ)
            if program is None:
                raise FileNotFoundError(errno.ENOENT, "No such file on the PATH, outside projects")
            command[0] = program
        return child_process(command, environ, self._cwd(folder))

    def _cwd(self, folder: Path) -> Path:
        cwd = folder / _with_home(self._settings.cwd)
        if not cwd.is_dir():
            raise Unavailable(f"cannot be run, since its `cwd`, {cwd}, is no folder")
        return cwd

    def _end(self, why: str) -> None:
        if not self._ending.is_set():
            self._end_reason = why
            self._ending.set()
            grace_s = SHUTDOWN_GRACE_S if self.has_opened else 0
            self._scope.deadline = anyio.current_time() + grace_s

    def _failure_message(self) -> str:
        why = self._end_reason.rstrip(".")
        name = self._name
        if self._refusal_status == 401 and "mcp login" not in why:
            return f"refused our credentials. Run `crabtalk mcp login {name}`, or check `headers`."
        if self._settings.url:
            return f"{why} (HTTP {self._refusal_status})." if self._refusal_status else f"{why}."
        if self._entry.is_sandboxed:
            why = f"{why}. {IN_SANDBOX}"
        last = ""
        with suppress(OSError):
            last = " ".join(self._log.read_bytes()[-300:].decode(errors="replace").split())
        return f"{why}. The end of {self._log}: {last}" if last else f"{why}."

    async def _note_status(self, response: httpx2.Response) -> None:
        request = response.request
        status = response.status_code
        if request.method == "POST" and request.url == self._settings.url:
            # A server without sessions answers wrong arguments with 400 too.
            in_session = "mcp-session-id" in request.headers or not self.has_opened
            if status in (401, 403) or status >= 500 or (status >= 400 and in_session):
                self._refusal_status = status
            elif not self.has_opened:
                self._refusal_status = 0

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.tools_changed = True

    async def _elicit(self, context: object, params: Any) -> types.ElicitResult:
        """A question does not say which call it belongs to, so it is put only if there is one."""
        if len(self._calls) != 1:
            return types.ElicitResult(action="cancel")
        (context, timeout) = self._calls[0]
        loop = asyncio.get_running_loop()
        timeout.reschedule(None)
        try:
            return await elicitation.fill_in(self._name, params, context)
        finally:
            with suppress(RuntimeError):  # The call is over.
                timeout.reschedule(loop.time() + self._settings.timeout)


async def list_tools(client: Client) -> list[ToolDefinition]:
    found: list[types.Tool] = []
    cursor = None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        found += page.tools
        cursor = page.next_cursor
        if not cursor or len(found) >= MAX_TOOLS:
            break
    return [
        ToolDefinition(
            tool.name,
            (tool.description or tool.title or "")[:MAX_DESCRIPTION_CHARACTERS],
            {key: value for key, value in tool.input_schema.items() if key != "$schema"},
            bool(tool.annotations and tool.annotations.read_only_hint),
        )
        for tool in found[:MAX_TOOLS]
    ]


def http_transport(settings: McpSettings, http: httpx2.AsyncClient) -> Any:
    if settings.transport == "sse":
        factory: Any = lambda **_: nullcontext(http)  # noqa: E731
        return sse_client(
            settings.url, httpx_client_factory=factory, max_sse_event_size=MAX_MESSAGE_BYTES
        )
    return streamable_http_client(
        settings.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES
    )


def _with_home(text: str) -> str:
    """As a shell would read `~/notes` and `--root=~/notes`."""
    return re.sub(r"^(--?[\w-]+=)?~(?=/|$)", lambda m: f"{m[1] or ''}{Path.home()}", text)


def http_client(settings: McpSettings, auth: httpx2.Auth | None) -> httpx2.AsyncClient:
    async def add_headers_for_own_host(request: httpx2.Request) -> None:
        if request.url.netloc == httpx2.URL(settings.url).netloc:
            for name, value in settings.headers.items():
                request.headers.setdefault(name, value)

    return httpx2.AsyncClient(
        auth=auth,
        timeout=httpx2.Timeout(30, connect=10, read=None),
        trust_env=is_remote(settings),
        event_hooks={"request": [add_headers_for_own_host]},
    )


def silence_library_logs() -> None:
    """The libraries log each URL, and a traceback for each failure that we report ourselves."""
    for name in ("mcp", "client", "httpx2"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def cause_of(error: BaseException) -> str:
    error = _root_cause(error)
    message = error.error.message if isinstance(error, MCPError) else str(error)
    return message or repr(error)


def describe_failure(error: BaseException, settings: McpSettings) -> str:
    error = _root_cause(error)
    match error:
        case Unavailable():
            return str(error)
        case httpx2.TransportError():
            place = urlsplit(settings.url).netloc.rpartition("@")[2]
            return f"cannot be reached at {place}: {cause_of(error)[:300]}"
        case OSError() if not settings.url and not error.strerror:
            return f"cannot be run: {error}"
        case OSError() if not settings.url:
            return (
                f"cannot be run: {settings.command}: {error.strerror}. "
                "Check its `command`; `crabtalk --reload` takes your PATH"
            )
    return f"failed: {cause_of(error)[:300]}"


def _root_cause(error: BaseException) -> BaseException:
    if isinstance(error, BaseExceptionGroup):
        return _root_cause(error.exceptions[0])
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        return _root_cause(error.__cause__)
    return error
