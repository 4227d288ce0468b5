"""Codex, driven through the JSON-RPC of its `app-server`."""

import json
import math
import tempfile
import time
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from crabllm.chat import (
    CallDelta,
    CallStart,
    Event,
    Finish,
    Media,
    Message,
    Request,
    Text,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolResult,
    Usage,
)
from crabllm.dialects import Target, responses
from crabllm.dialects.effort import EFFORTS
from crabllm.dialects.encoding import json_object
from crabllm.dialects.provider_errors import http_error
from crabllm.errors import Fault, GatewayError, Unsupported
from crabllm.providers.subscription.codex_home import home_without_instructions
from crabllm.providers.subscription.conversation import CALL_TIMEOUT_S, Conversation
from crabllm.providers.subscription.process import Process
from crabllm.providers.subscription.provider import SubscriptionProvider
from crabllm.providers.subscription.tool_server import NAMESPACE, SERVER_NAME

FEATURES_OFF = (
    *("apps", "browser_use", "computer_use", "goals", "hooks", "image_generation", "memories"),
    *("multi_agent", "multi_agent_v2", "code_mode", "code_mode_only", "plugins", "shell_snapshot"),
    *("shell_tool", "sleep_tool", "tool_suggest", "unified_exec", "view_image"),
)
SETTINGS = {
    **{f"features.{feature}": False for feature in FEATURES_OFF},
    "agents.enabled": False,
    "include_apps_instructions": False,
    "include_environment_context": False,
    "include_permissions_instructions": False,
    "model_auto_compact_token_limit": 100_000_000,
    "notify": [],
    "project_doc_max_bytes": 0,
    "skills.include_instructions": False,
    "tool_output_token_limit": 1_000_000,
    "tools.experimental_request_user_input.enabled": False,
    "web_search": "disabled",
}
WITHOUT_OWN_TOOLS: dict[str, Any] = {
    "apply_patch_tool_type": None,
    "experimental_supported_tools": [],
    "multi_agent_version": None,
    "supports_search_tool": False,
    "tool_mode": None,
}
"""Its catalog of models turns these on, whatever the settings say, so it gets a changed copy."""
CATALOG_KEPT_S = 3600
FAULTS = {
    "badRequest": Fault.BAD_REQUEST,
    "contextWindowExceeded": Fault.OVERFLOW,
    "internalServerError": Fault.TRANSIENT,
    "modelNotFound": Fault.UNKNOWN_MODEL,
    "rateLimitExceeded": Fault.RATE_LIMIT,
    "serverOverloaded": Fault.OVERLOADED,
    "unauthorized": Fault.AUTH,
    "usageLimitExceeded": Fault.QUOTA,
}


class CodexConversation(Conversation):
    """A conversation in a `codex app-server` process, as a thread that is never stored."""

    def __init__(
        self, request: Request, target: Target, process: Process, models: list[dict[str, Any]]
    ) -> None:
        super().__init__(request, target, process)
        self._models = models
        self._thread = ""

    async def start(self) -> None:
        models = [model | WITHOUT_OWN_TOOLS for model in self._models]
        with tempfile.TemporaryDirectory() as folder:
            catalog = Path(folder, "models.json")
            catalog.write_text(json.dumps({"models": models}))
            settings = {**SETTINGS, "model_catalog_json": str(catalog)}
            options = [
                f"--config={k}={json.dumps(v, ensure_ascii=False)}" for k, v in settings.items()
            ]
            # Its log would keep the conversation's text, where no deleting of ours could reach.
            await self.process.start(["app-server", *options], {"RUST_LOG": "error"})
            client = {"name": "crabtalk", "version": "1"}
            await self._call(
                "initialize", clientInfo=client, capabilities={"experimentalApi": True}
            )
            await self._start_thread()

    async def ask(self, messages: Sequence[Message]) -> None:
        # As items, in which it expands no mention of a file or a skill.
        items = [item for message in messages for item in _items(message)]
        await self._call("thread/inject_items", threadId=self._thread, items=items)
        await self._call(
            "turn/start", threadId=self._thread, input=[], effort=self._nearest_effort()
        )

    async def reply(self) -> AsyncGenerator[list[Event]]:
        calls, last_item = 0, ""
        while True:
            heard = await self.process.receive()
            params = heard.get("params") or {}
            match heard.get("method"):
                case "item/agentMessage/delta":
                    gap = "\n\n" if last_item not in ("", params["itemId"]) else ""
                    last_item = params["itemId"]
                    yield [TextDelta(gap + params["delta"])]
                case "item/reasoning/summaryTextDelta":
                    yield [ThinkingDelta(params["delta"])]
                case "rawResponseItem/completed" if _is_call(params["item"]):
                    yield _call_events(calls, params["item"])
                    calls += 1
                case "rawResponse/completed":
                    yield [Finish("tool_calls" if calls else "end", _usage(params["usage"] or {}))]
                    return
                case "error":
                    raise _failure(params["error"])
                case "turn/completed":
                    raise _failure(params["turn"].get("error") or {})

    def ends_turn(self, heard: dict[str, Any]) -> bool:
        return heard.get("method") == "turn/completed"

    def is_from_model(self, heard: dict[str, Any]) -> bool:
        return heard.get("method") in ("item/agentMessage/delta", "rawResponse/completed", "error")

    async def _start_thread(self) -> None:
        own_servers = (await self._call("config/read"))["config"].get("mcp_servers") or {}
        servers: dict[str, Any] = {name: {"enabled": False} for name in own_servers}
        if self.request.tools:
            servers[SERVER_NAME] = await self.tools.start() | {
                "enabled": True,
                "required": True,
                "tool_timeout_sec": CALL_TIMEOUT_S,
                "default_tools_approval_mode": "approve",
            }
        started = await self._call(
            "thread/start",
            model=self.request.model,
            baseInstructions=self.request.system[0].text,
            developerInstructions="",
            ephemeral=True,
            environments=[],  # No files and no shell.
            sandbox="read-only",
            approvalPolicy="never",
            experimentalRawEvents=True,
            config={"mcp_servers": servers},
        )
        self._thread = started["thread"]["id"]

    async def _call(self, method: str, **params: Any) -> Any:
        """One at a time. What is heard meanwhile is an echo of what we sent."""
        self.process.send({"id": method, "method": method, "params": params})
        while (heard := await self.process.receive()).get("id") != method:
            pass
        if "error" in heard:
            problem = f"`codex` refused {method}: {heard['error'].get('message')}"
            raise GatewayError(Fault.BAD_REQUEST, f"{problem[:500]}. It may need an update")
        return heard["result"]

    def _nearest_effort(self) -> str | None:
        """None leaves it to Codex."""
        reasoning = self.request.reasoning
        if reasoning is None or reasoning.optional:
            return None
        model = next((m for m in self._models if m.get("slug") == self.request.model), {})
        levels = {level["effort"] for level in model.get("supported_reasoning_levels", ())}
        wanted = EFFORTS.index(reasoning.effort)
        offered = [effort for effort in EFFORTS if effort in levels] or [reasoning.effort]
        return min(offered, key=lambda effort: abs(EFFORTS.index(effort) - wanted))


class Codex(SubscriptionProvider):
    """The kind `codex-cli`."""

    dialect = responses.UPSTREAM
    program = "codex"
    login_command = "codex login"
    window_tokens = 256_000
    _catalog: list[dict[str, Any]]
    _catalog_at = -math.inf

    async def new_conversation(self, request: Request, target: Target) -> Conversation:
        return CodexConversation(request, target, self.new_process(), await self._models())

    def variables(self) -> Mapping[str, str]:
        return home_without_instructions(self.resources.home / "cache" / "codex-home")

    async def has_subscription(self) -> bool:
        return "Logged in using ChatGPT" in await self.new_process().query("login", "status")

    async def offered_models(self) -> tuple[str, ...]:
        models = await self._models()
        return tuple(model["slug"] for model in models if model.get("visibility") == "list")

    async def _models(self) -> list[dict[str, Any]]:
        if time.monotonic() - self._catalog_at > CATALOG_KEPT_S:
            printed = await self.new_process().query("debug", "models")
            self._catalog = (json_object(printed) or {}).get("models") or []
            if not self._catalog:
                raise GatewayError(Fault.BAD_REQUEST, "`codex` lists no models. Update it")
            self._catalog_at = time.monotonic()
        return self._catalog


def _items(message: Message) -> Iterator[dict[str, Any]]:
    if message.role == "assistant" and message.text:
        content = [{"type": "output_text", "text": message.text}]
        yield {"type": "message", "role": "assistant", "content": content}
    elif message.role in ("user", "system"):
        parts = [_part(block) for block in message.blocks if isinstance(block, Text | Media)]
        yield {"type": "message", "role": "user", "content": parts}
    for block in message.blocks:
        if isinstance(block, ToolCall):
            call = {"call_id": block.id, "name": block.name, "arguments": block.arguments}
            yield {"type": "function_call", "namespace": NAMESPACE, **call}
        elif isinstance(block, ToolResult):
            is_plain = all(isinstance(part, Text) for part in block.content)
            output = block.text if is_plain else [_part(part) for part in block.content]
            yield {"type": "function_call_output", "call_id": block.call_id, "output": output}


def _part(part: Text | Media) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if not (part.data and part.media_type.startswith("image/")):
        raise Unsupported("Codex takes only text, and pictures that are given whole")
    return {"type": "input_image", "image_url": f"data:{part.media_type};base64,{part.data}"}


def _is_call(item: dict[str, Any]) -> bool:
    return item.get("type") in ("function_call", "custom_tool_call")


def _call_events(index: int, item: dict[str, Any]) -> list[Event]:
    arguments = item.get("arguments") or item.get("input") or "{}"
    return [CallStart(index, item["call_id"], item["name"]), CallDelta(index, arguments)]


def _usage(counts: dict[str, int]) -> Usage:
    read, written = counts.get("cachedInputTokens", 0), counts.get("cacheWriteInputTokens", 0)
    return Usage(
        input=max(counts.get("inputTokens", 0) - read - written, 0),
        cache_read=read,
        cache_write=written,
        output=counts.get("outputTokens", 0),
        reasoning=counts.get("reasoningOutputTokens", 0),
    )


def _failure(error: dict[str, Any]) -> GatewayError:
    said = error.get("additionalDetails") or error.get("message") or "it ended without a reply"
    kind = error.get("codexErrorInfo")
    if isinstance(kind, dict):  # The connection's failures, each with the status if it had one.
        detail = next(iter(kind.values()), None)
        if isinstance(detail, dict) and (status := detail.get("httpStatusCode")):
            return http_error(status, {}, said.encode())
        return GatewayError(Fault.BROKEN_STREAM, said[:1000])
    if kind in FAULTS:
        return GatewayError(FAULTS[kind], said[:1000])
    return http_error(400, {}, said.encode())
