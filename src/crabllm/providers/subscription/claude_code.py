"""Claude Code, driven through the lines of JSON that its `--print` mode reads and writes."""

import json
from collections.abc import AsyncGenerator, Sequence
from itertools import groupby
from typing import Any
from uuid import uuid4

from msgspec.structs import replace

from crabllm.chat import (
    Block,
    CallStart,
    Event,
    Finish,
    Media,
    Message,
    Request,
    Text,
    ThinkingEnd,
    ToolCall,
    ToolResult,
)
from crabllm.dialects import Target
from crabllm.dialects import messages as dialect
from crabllm.dialects.encoding import json_object
from crabllm.dialects.provider_errors import http_error
from crabllm.errors import Fault, GatewayError, Unsupported
from crabllm.providers.subscription.conversation import CALL_TIMEOUT_S, Conversation
from crabllm.providers.subscription.provider import SubscriptionProvider
from crabllm.providers.subscription.tool_server import NAMESPACE, SERVER_NAME

PREFIX = f"{NAMESPACE}__"
OPTIONS = (
    *("--print", "--verbose", "--include-partial-messages", "--no-session-persistence"),
    *("--input-format=stream-json", "--output-format=stream-json"),
    # None of its own tools, servers, hooks, skills or instruction files.
    *("--tools=", "--strict-mcp-config", "--setting-sources=", "--disable-slash-commands"),
    *("--permission-mode=dontAsk", f"--allowedTools={NAMESPACE}"),
)
ENVIRONMENT = {
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",  # Or `@path` in a message would read that file.
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "ENABLE_TOOL_SEARCH": "false",
    # Retrying and compacting are our caller's to do.
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "DISABLE_COMPACT": "1",
    "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": str(CALL_TIMEOUT_S * 1000),
    "MCP_TOOL_TIMEOUT": str(CALL_TIMEOUT_S * 1000),
    "MAX_MCP_OUTPUT_TOKENS": "1000000",
}
LEAST_EFFORTS = ("none", "minimal")
SUBSCRIPTION_LOGINS = ("claude.ai", "oauth_token")


class ClaudeConversation(Conversation):
    """A conversation in a `claude` process."""

    async def start(self) -> None:
        request, environment = self.request, dict(ENVIRONMENT)
        servers = {SERVER_NAME: await self.tools.start()} if request.tools else {}
        arguments = [*OPTIONS, f"--model={request.model}"]
        arguments.append(f"--mcp-config={json.dumps({'mcpServers': servers})}")
        if request.reasoning and not request.reasoning.optional:
            effort = request.reasoning.effort
            arguments.append(f"--effort={'low' if effort in LEAST_EFFORTS else effort}")
        if request.max_tokens:
            environment["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(request.max_tokens)
        await self.process.start(arguments, environment)
        # Not as an argument, which any user of the machine could read.
        hello = {"subtype": "initialize", "systemPrompt": [request.system[0].text]}
        self.process.send({"type": "control_request", "request_id": "hello", "request": hello})
        while (await self.process.receive()).get("type") != "control_response":
            pass

    async def ask(self, messages: Sequence[Message]) -> None:
        turns = [
            (is_model, [part for m in group for block in m.blocks if (part := _written(block))])
            for is_model, group in groupby(messages, lambda message: message.role == "assistant")
        ]
        for place, (is_model, content) in enumerate(turns, 1):
            role, is_last = "assistant" if is_model else "user", place == len(turns)
            message = {"id": f"msg_{uuid4().hex}", "role": role, "content": content}
            line = {"type": role, "message": message}
            # `client_composed` keeps it from taking a leading slash for a command of its own.
            self.process.send(line | {"shouldQuery": is_last, "client_composed": True})
            # It takes in the model's messages at once but queues the user's, so each must be in.
            while not (is_model or is_last or self.ends_turn(await self.process.receive())):
                pass

    async def reply(self) -> AsyncGenerator[list[Event]]:
        decoder = dialect.UPSTREAM.decoder(self.target)
        seen: set[str] = set()
        while True:
            heard = await self.process.receive()
            if self.ends_turn(heard):
                raise _failure(heard)
            if not self.is_from_model(heard):
                continue
            event = heard["event"]
            # When a stream breaks, it starts another, or makes up an end that gives no reason.
            is_restarted = event["type"] == "message_start" and "message_start" in seen
            if is_restarted or (event["type"] == "message_stop" and "message_delta" not in seen):
                raise GatewayError(Fault.BROKEN_STREAM, "the reply broke off")
            seen.add(event["type"])
            events = list(decoder.feed(f"data: {json.dumps(event)}\n\n".encode()))
            if event["type"] == "message_stop" and not any(isinstance(e, Finish) for e in events):
                events += decoder.close()
            # A signature holds only for the prompt of this one process, so none is kept.
            if burst := [_unprefixed(e) for e in events if not isinstance(e, ThinkingEnd)]:
                yield burst
            if event["type"] == "message_stop":
                return

    def ends_turn(self, heard: dict[str, Any]) -> bool:
        return heard.get("type") == "result"

    def is_from_model(self, heard: dict[str, Any]) -> bool:
        return heard.get("type") == "stream_event"


class ClaudeCode(SubscriptionProvider):
    """The kind `claude-cli`."""

    dialect = dialect.UPSTREAM
    program = "claude"
    login_command = "claude auth login"
    window_tokens = 200_000

    async def new_conversation(self, request: Request, target: Target) -> Conversation:
        return ClaudeConversation(request, target, self.new_process())

    async def has_subscription(self) -> bool:
        printed = await self.new_process().query("--setting-sources=", "auth", "status")
        status = json_object(printed) or {}
        return status.get("authMethod") in SUBSCRIPTION_LOGINS and not status.get("apiKeySource")

    async def offered_models(self) -> tuple[str, ...]:
        return ("sonnet", "opus", "haiku")


def _written(block: Block) -> dict[str, Any] | None:
    match block:
        case Text() if block.text.strip():
            return {"type": "text", "text": block.text}
        case Media():
            return _media(block)
        case ToolCall():
            arguments = json_object(block.arguments) or {}
            name = PREFIX + block.name
            return {"type": "tool_use", "id": block.id, "name": name, "input": arguments}
        case ToolResult():
            content = [written for part in block.content if (written := _written(part))]
            result = {"tool_use_id": block.call_id, "content": content, "is_error": block.is_error}
            return {"type": "tool_result", **result}
    return None


def _media(media: Media) -> dict[str, Any]:
    is_image = media.media_type.startswith("image/")
    if not (is_image or media.media_type == "application/pdf"):
        raise Unsupported(f"Claude Code takes no {media.media_type}")
    source = {"type": "base64", "media_type": media.media_type, "data": media.data}
    if media.url:
        source = {"type": "url", "url": media.url}
    return {"type": "image" if is_image else "document", "source": source}


def _unprefixed(event: Event) -> Event:
    if isinstance(event, CallStart):
        return replace(event, name=event.name.removeprefix(PREFIX))
    return event


def _failure(result: dict[str, Any]) -> GatewayError:
    said = str(result.get("result") or result.get("errors") or "it ended without a reply")
    if status := result.get("api_error_status"):
        return http_error(status, {}, json.dumps({"error": {"message": said}}).encode())
    return GatewayError(Fault.BROKEN_STREAM, said[:1000])
