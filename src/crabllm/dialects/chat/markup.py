"""Read reasoning and tool calls that a model wrote into its text.

An open model writes both as markup. A server that was started without the parser for that model
passes the markup on as the answer.
"""

import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from crabllm.chat import (
    CallDelta,
    CallStart,
    Event,
    Finish,
    Message,
    Text,
    TextDelta,
    Thinking,
    ThinkingDelta,
    Tool,
)
from crabllm.dialects import ReplyHabits
from crabllm.dialects.encoding import json_object, json_text

REASONING_TAGS = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
}
LONE_CLOSER = re.compile(r"(?<![ \"'`(<>])</think>(?![,.:;?\"'`)])")
"""The tag as a template's model writes it, and not as a sentence mentions it."""
CALL_OPENERS = ("<tool_call>", "<function=", "<tools>")
CODE = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*(?:`|\Z)", re.DOTALL | re.MULTILINE)
"""A code fence or inline code, closed or not."""
CALL_IN_TEXT = re.compile(
    r"<tool_call>\s*(?:\{|<function=|[\w-]+\s*<arg_key>)|<function=[\w.-]+>"
    r"|\[TOOL_CALLS\]\s*(?:\[\s*\{|[\w.-]+(?:\[ARGS\])?\{)"  # Mistral
    r"|<\|tool_call_begin\|>\s*functions\."  # Kimi
    r"|<\uff5ctool\u2581call\u2581begin\uff5c>\w"  # DeepSeek
    r'|<(?:\uff5cDSML\uff5c)?invoke name="[\w.-]+">\s*<'  # DeepSeek and MiniMax
)
CALL_AS_JSON = re.compile(
    r'\{\s*"name":\s*"([\w.-]+)",\s*"(?:arguments|parameters)":\s*\{(?!\s*"type":\s*"object")'
)
"""A tool's definition looks like a call, but has a schema where the arguments would be."""
WRITTEN_CALL = re.compile(
    r"(?:<tool_call>\s*)?<function=(?P<name>[\w.-]+)>(?P<body>.*?)</function>\s*(?:</tool_call>)?\s*"
    # Some models take the tag from the list of tools in their prompt, where there are no arguments.
    r'|<(?P<tag>tool_call|tools(?=>\s*\{\s*"name":\s*"[\w.-]+",\s*"arguments"))>'
    r"(?P<json>.*?)(?:</(?P=tag)>\s*|\Z)",
    re.DOTALL,
)
PARAMETER = re.compile(r"<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>", re.DOTALL)


def has_written_call(text: str, is_tool: Callable[[str], bool]) -> bool:
    """Whether `text` holds a tool call as markup or JSON, other than as an example in code."""
    prose = CODE.sub("", text)
    if CALL_IN_TEXT.search(prose):
        return True
    calls = (found for found in CALL_AS_JSON.finditer(prose) if is_tool(found[1]))
    return not all(map(_is_within_sentence, calls))


def _is_within_sentence(call: re.Match[str]) -> bool:
    """Whether its line has words both before and after it."""
    before = call.string[: call.start()].rpartition("\n")[2]
    rest = call.string[call.start() :].partition("\n")[0]
    return bool(re.search(r"\w", before) and re.search(r"\}[,;]? \w[^{}]*$", rest))


def without_leaked_reasoning(message: Message) -> Message:
    """A streamed reply whose text turned out to begin with reasoning, as it should have been."""
    first = message.blocks[0] if message.blocks else None
    parts = _split_at_lone_closer(first.text) if isinstance(first, Text) else None
    if parts is None:
        return message
    return Message(message.role, (Thinking(parts[0]), Text(parts[1].lstrip()), *message.blocks[1:]))


class ReasoningInText:
    """Turns a reasoning block at the very start of a reply's text into reasoning.

    Some templates open the block in the prompt. A stream shows that only when the block closes,
    which is too late for that reply, so the next is assumed to begin in reasoning too.
    """

    def __init__(self, habits: ReplyHabits) -> None:
        self._habits = habits
        self._held = ""
        self._closing_tag = ""
        self._has_reasoned = False
        self._has_real_reasoning = False
        self._assumed: list[str] | None = None
        """What was given as reasoning only by habit. It is the answer if the block never closes."""
        self._answer: list[str] = []
        self.has_answer_begun = False

    def feed(self, event: Event) -> Iterator[Event]:
        if isinstance(event, TextDelta) and not event.refusal:
            if self.has_answer_begun or ("<" not in event.text and self.is_answer(event.text)):
                self.skip(event.text)
                yield event
            else:
                self._held += event.text
                yield from self._read()
            return
        if isinstance(event, ThinkingDelta):
            self._has_real_reasoning = True
        elif isinstance(event, TextDelta | CallStart | Finish) and not self.has_answer_begun:
            yield from self._release(is_cut=isinstance(event, Finish) and event.stop == "length")
        if isinstance(event, Finish) and _split_at_lone_closer("".join(self._answer)):
            self._habits.starts_in_reasoning = True
        yield event

    def is_answer(self, text: str) -> bool:
        """Whether the reply's first text, which holds no `<`, is surely not reasoning."""
        if self._held or self._closing_tag or self._has_reasoned:
            return False
        is_assumed = self._habits.starts_in_reasoning and not self._has_real_reasoning
        return not is_assumed and text.lstrip()[:1] not in ("", "[")

    def skip(self, text: str) -> None:
        """Take note of more of the answer."""
        self.has_answer_begun = True
        if not (self._has_reasoned or self._has_real_reasoning):
            self._answer.append(text)

    def _release(self, is_cut: bool) -> Iterator[Event]:
        self.has_answer_begun = True
        if self._assumed is not None and self._closing_tag and not is_cut:
            self._habits.starts_in_reasoning = False
            yield TextDelta("".join(self._assumed) + self._held)
        elif self._held:
            yield ThinkingDelta(self._held) if self._closing_tag else TextDelta(self._held)

    def _read(self) -> Iterator[Event]:
        if not self._closing_tag and not self._has_reasoned and not self._look_for_opening():
            return
        if self._closing_tag:
            thought, closed, self._held = self._held.partition(self._closing_tag)
            if not closed:
                thought, self._held = _split_before_partial(thought, [self._closing_tag])
            if self._assumed is not None:
                self._assumed.append(thought)
            if thought:
                yield ThinkingDelta(thought)
            if not closed:
                return
            self._closing_tag, self._has_reasoned = "", True
        if self._has_reasoned:
            self._held = self._held.lstrip()
        if self._held:
            self.skip(self._held)
            yield TextDelta(self._held)

    def _look_for_opening(self) -> bool:
        """Returns whether enough text has come to tell if the reply begins in reasoning."""
        start = self._held.lstrip()
        for opening, closing in REASONING_TAGS.items():
            if opening.startswith(start):
                return False
            if start.startswith(opening):
                self._closing_tag, self._held = closing, start.removeprefix(opening)
                return True
        if self._has_real_reasoning:
            return True
        if _split_at_lone_closer(self._held):
            self._closing_tag, self._habits.starts_in_reasoning = "</think>", True
        elif self._habits.starts_in_reasoning and "</think>" not in self._held:
            self._closing_tag, self._assumed = "</think>", []
        return True


class CallsInText:
    """Turns calls that are written at the end of a reply's text into real ones.

    Text is held back from the first markup on. It becomes calls only if the reply is complete, has
    made no real call, and holds nothing after that point but calls of tools that were offered.
    """

    def __init__(self, tools: Callable[[], Sequence[Tool]]) -> None:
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

    def skip(self, text: str) -> bool:
        """Take note of text with no markup in it, unless earlier text is being held back."""
        if not self._held:
            self._shown.append(text)
        return not self._held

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
        tool = next((tool for tool in self._tools() if tool.name == name), None)
        if tool is None:
            return None
        if written["name"]:
            arguments = _tagged_arguments(written["body"], tool)
        else:
            arguments = fields.get("arguments", fields.get("parameters", {}))
        if isinstance(arguments, str):
            arguments = json_object(arguments)
        return (tool.name, arguments) if isinstance(arguments, dict) else None


def _split_at_lone_closer(text: str) -> tuple[str, str] | None:
    """The reasoning and the answer, if `text` closes a reasoning block that it never opened."""
    at = text.find("</think>")
    if at < 0 or not LONE_CLOSER.match(text, at):
        return None
    thought = text[:at]
    if "<think>" in thought or _ends_in_code(thought):
        return None
    return thought, text[at:].removeprefix("</think>")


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
    start = text.find(tags[0][0], -max(map(len, tags)))
    while start >= 0:
        if any(tag.startswith(text[start:]) for tag in tags):
            return text[:start], text[start:]
        start = text.find(tags[0][0], start + 1)
    return text, ""
