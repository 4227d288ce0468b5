"""Read reasoning and tool calls that a model wrote into its text.

An open model writes both as markup. A server that was started without the parser for that model
passes the markup on as the answer.
"""

import re
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from crabllm.chat import CallDelta, CallStart, Event, Finish, TextDelta, ThinkingDelta, Tool
from crabllm.dialects.encoding import json_object, json_text

REASONING_TAGS = {"<think>": "</think>", "[THINK]": "[/THINK]"}
CALL_OPENERS = ("<tool_call>", "<function=")
CODE = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*(?:`|\Z)", re.DOTALL | re.MULTILINE)
"""A code fence or inline code, closed or not."""
CALL_IN_TEXT = re.compile(r"<tool_call>\s*(?:\{|<function=|[\w-]+\s*<arg_key>)|<function=[\w.-]+>")
WRITTEN_CALL = re.compile(
    r"(?:<tool_call>\s*)?<function=(?P<name>[\w.-]+)>(?P<body>.*?)</function>\s*(?:</tool_call>)?\s*"
    r"|<tool_call>(?P<json>.*?)(?:</tool_call>\s*|\Z)",
    re.DOTALL,
)
PARAMETER = re.compile(r"<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>", re.DOTALL)


def has_written_call(text: str) -> bool:
    """Whether `text` holds a tool call as markup, other than as an example in code."""
    return "<" in text and CALL_IN_TEXT.search(CODE.sub("", text)) is not None


class ReasoningInText:
    """Turns a reasoning block at the very start of a reply's text into reasoning."""

    def __init__(self) -> None:
        self._held = ""
        self._closing_tag = ""
        self._has_reasoned = False
        self.is_done = False
        """Whether the answer has begun, so that later events need not pass through here."""

    def feed(self, event: Event) -> Iterator[Event]:
        if self.is_done or not isinstance(event, TextDelta | CallStart | Finish):
            yield event
        elif isinstance(event, TextDelta) and not event.refusal:
            self._held += event.text
            yield from self._read()
        else:
            if self._held:
                yield ThinkingDelta(self._held) if self._closing_tag else TextDelta(self._held)
            self.is_done = True
            yield event

    def _read(self) -> Iterator[Event]:
        if not self._closing_tag and not self._has_reasoned:
            start = self._held.lstrip()
            for opening, closing in REASONING_TAGS.items():
                if opening.startswith(start):
                    return
                if start.startswith(opening):
                    self._closing_tag, self._held = closing, start.removeprefix(opening)
        if self._closing_tag:
            thought, closed, self._held = self._held.partition(self._closing_tag)
            if not closed:
                thought, self._held = _split_before_partial(thought, [self._closing_tag])
            if thought:
                yield ThinkingDelta(thought)
            if not closed:
                return
            self._closing_tag, self._has_reasoned = "", True
        if self._has_reasoned:
            self._held = self._held.lstrip()
        if self._held:
            self.is_done = True
            yield TextDelta(self._held)


class CallsInText:
    """Turns calls that are written at the end of a reply's text into real ones.

    Text is held back from the first markup on. It becomes calls only if the reply is complete, has
    made no real call, and holds nothing after that point but calls of tools that were offered.
    """

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        self._shown: list[str] = []
        self._held = ""
        self._is_in_markup = False
        self._has_real_calls = False

    def feed(self, event: Event) -> Iterator[Event]:
        if isinstance(event, TextDelta) and not (event.refusal or self._has_real_calls):
            shown = self._hold_back_markup(event.text)
            if shown:
                self._shown.append(shown)
                yield event if shown is event.text else TextDelta(shown)
            return
        if isinstance(event, CallStart | Finish):
            calls = self._held_calls() if isinstance(event, Finish) and event.stop == "end" else []
            for index, (name, arguments) in enumerate(calls):
                yield CallStart(index, f"call_{secrets.token_hex(12)}", name)
                yield CallDelta(index, json_text(arguments))
            if calls and isinstance(event, Finish):
                event = replace(event, stop="tool_calls")
            elif self._held:
                yield TextDelta(self._held)
            self._held, self._has_real_calls = "", True
        yield event

    def _hold_back_markup(self, text: str) -> str:
        """The part of the text so far that can be shown."""
        if not self._held and "<" not in text:
            return text
        self._held += text
        if self._is_in_markup:
            return ""
        for tag in re.finditer("|".join(CALL_OPENERS), self._held):
            before = self._held[: tag.start()]
            if not _ends_in_code("".join(self._shown) + before):
                self._held, self._is_in_markup = self._held[tag.start() :], True
                return before
        shown, self._held = _split_before_partial(self._held, CALL_OPENERS)
        return shown

    def _held_calls(self) -> list[tuple[str, dict[str, Any]]]:
        calls, position = [], 0
        while position < len(self._held):
            written = WRITTEN_CALL.match(self._held, position)
            call = self._call(written) if written else None
            if written is None or call is None:
                return []
            calls.append(call)
            position = written.end()
        return calls

    def _call(self, written: re.Match[str]) -> tuple[str, dict[str, Any]] | None:
        fields = json_object(written["json"] or "") or {}
        name = written["name"] or fields.get("name")
        tool = next((tool for tool in self._tools if tool.name == name), None)
        if tool is None:
            return None
        if written["name"]:
            arguments = _tagged_arguments(written["body"], tool)
        else:
            arguments = fields.get("arguments", fields.get("parameters", {}))
        if isinstance(arguments, str):
            arguments = json_object(arguments)
        return (tool.name, arguments) if isinstance(arguments, dict) else None


def _tagged_arguments(body: str, tool: Tool) -> dict[str, Any] | None:
    """Llama writes a JSON object here. Qwen writes a tag for each value, which has no type."""
    if PARAMETER.sub("", body).strip():
        return json_object(body)
    properties = tool.parameters.get("properties")
    arguments = {}
    for name, text in PARAMETER.findall(body):
        schema = properties.get(name) if isinstance(properties, dict) else None
        arguments[name] = text if _takes_text(schema) else _as_json(text)
    return arguments


def _takes_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return True
    if isinstance(schema.get("anyOf"), list):
        return any(_takes_text(option) for option in schema["anyOf"])
    return "string" in str(schema.get("type", "string"))


def _as_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text.lower() if text in ("True", "False") else text)
    except (msgspec.DecodeError, RecursionError):
        return text


def _ends_in_code(text: str) -> bool:
    return not CODE.sub("", text + "\0").endswith("\0")


def _split_before_partial(text: str, tags: Sequence[str]) -> tuple[str, str]:
    """Splits off an end of `text` that the next piece could complete to one of `tags`."""
    start = text.rfind(tags[0][0])
    if start >= 0 and any(tag.startswith(text[start:]) for tag in tags):
        return text[:start], text[start:]
    return text, ""
