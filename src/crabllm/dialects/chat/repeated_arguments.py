"""Mend a call's arguments when a server sends them more than once.

Some servers send the arguments twice, or `{}` and then the whole, or a prefix and then the whole.
A piece that may be such a repeat is only held back. Whether it is one is decided when the reply is
complete, and arguments that parse as they came are never changed.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

from crabllm.chat import CallDelta, CallStart, Event, Finish
from crabllm.dialects.encoding import json_object


class RepeatedArguments:
    """Passes a reply's events on, without the repeats in its calls' arguments."""

    def __init__(self) -> None:
        self._calls: defaultdict[int, Arguments] = defaultdict(Arguments)

    def feed(self, event: Event) -> Iterator[Event]:
        if isinstance(event, CallDelta):
            text = self._calls[event.index].add(event.arguments)
            if text:
                yield CallDelta(event.index, text)
            return
        if isinstance(event, CallStart):
            self._calls.setdefault(event.index, Arguments())
        elif isinstance(event, Finish):
            for index, arguments in self._calls.items():
                text = arguments.rest(is_complete=event.stop == "tool_calls")
                if text:
                    yield CallDelta(index, text)
        yield event


class Arguments:
    """One call's arguments: the text that was passed on, and the pieces held back after it."""

    def __init__(self) -> None:
        self._sent = ""
        self._held: list[str] = []
        self._holds_to_the_end = False

    def add(self, piece: str) -> str:
        """What can be passed on now."""
        self._held.append(piece)
        if self._holds_to_the_end:
            return ""
        held = "".join(self._held)
        if self._is_suspect(held):
            self._holds_to_the_end = True
            return ""
        if self._sent.startswith(held) or (not self._sent and held == "{"):
            return ""  # The next piece tells whether the arguments are beginning again.
        self._sent += held
        self._held.clear()
        return held

    def rest(self, is_complete: bool) -> str:
        """What is left to pass on at the end of the reply."""
        held = "".join(self._held)
        if is_complete and not (self._sent or held):
            return "{}"  # Clients parse the arguments even of a tool that takes none.
        if not held or not is_complete or json_object(self._sent + held) is not None:
            return held
        sent = json_object(self._sent)
        for candidate in self._candidates(held):
            whole = json_object(candidate)
            if whole is not None and sent is not None and whole in (sent, {}):
                return ""
            if whole is not None and candidate.startswith(self._sent):
                return candidate.removeprefix(self._sent)
        return held

    def _is_suspect(self, held: str) -> bool:
        if not self._sent:
            return held.startswith(("{}", "{{", '"')) or "}{" in held
        if not held.startswith("{"):
            return False
        is_whole = self._sent.endswith("}") and json_object(self._sent) is not None
        return is_whole or held.startswith(self._sent)

    def _candidates(self, held: str) -> Iterator[str]:
        """The texts that could be the whole arguments, given what comes before them."""
        if self._sent or held.startswith("{{"):
            # A repeat begins where a piece begins.
            for start in accumulate(map(len, self._held[:-1]), initial=0):
                if held.startswith("{", start):
                    yield held[start:]
            return
        with suppress(ValueError, RecursionError):
            first, end = json.JSONDecoder().raw_decode(held)
            if isinstance(first, str) and end == len(held):
                yield first  # The object was encoded as JSON twice.
            elif first in ({}, json_object(held[end:])):
                yield held[end:]
