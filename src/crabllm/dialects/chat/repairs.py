"""Mend a reply in the ways that servers of open models make necessary."""

from crabllm.chat import Event, Request
from crabllm.dialects.chat.markup import CallsInText, ReasoningInText
from crabllm.dialects.chat.repeated_arguments import RepeatedArguments


class ReplyRepairs:
    """Passes the events of one reply through each repair that can still apply to it."""

    def __init__(self, request: Request) -> None:
        self._reasoning = ReasoningInText()
        self._call_repairs: list[RepeatedArguments | CallsInText] = []
        if request.tools and request.tool_choice != "none":
            self._call_repairs = [RepeatedArguments(), CallsInText(request.tools)]

    def __call__(self, events: list[Event]) -> list[Event]:
        if not self._reasoning.is_done:
            events = [mended for event in events for mended in self._reasoning.feed(event)]
        for repair in self._call_repairs:
            events = [mended for event in events for mended in repair.feed(event)]
        return events
