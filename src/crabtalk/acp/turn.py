"""One prompt of an editor's, from its text to the reason why its turn stopped."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from crabtalk.acp import questions, updates
from crabtalk.acp.commands import prompt_for
from crabtalk.acp.prompts import Block, read_prompt
from crabtalk.acp.thread import Thread
from crabtalk.client import DaemonError, TurnStream
from crabtalk.client.describe import task_line
from crabtalk.client.stream import TurnEvent
from crabtalk.protocol import pb

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "cancelled"]
STOP_REASONS: dict[str, StopReason] = {
    "done": "end_turn",
    "cancelled": "cancelled",
    "context": "max_tokens",
    "budget": "max_tokens",
}
QUEUED = (
    "This waits for another turn of this session. If that needs an approval, `crabtalk approvals` "
    "shows it. Cancelling ends both."
)


async def answer(thread: Thread, blocks: Sequence[Block]) -> StopReason:
    """Raises `DaemonError`, also for a turn that fails."""
    thread.is_cancelled = False
    await thread.offer_servers()
    stream = await _start(thread, blocks)
    if stream is None:
        return "cancelled" if thread.is_cancelled else "end_turn"
    relay = TurnRelay(thread)
    try:
        if thread.is_cancelled:  # While the message was on its way.
            await thread.cancel()
        elif stream.queued:
            await thread.say(QUEUED)
        async for event in stream:
            await relay.show(event)
    finally:
        relay.withdraw_questions()
        stream.close()
    end = await stream.result()
    if thread.is_cancelled or end.stop == "cancelled":
        return "cancelled"
    if end.stop == "error":
        raise DaemonError(500, end.error)
    for text in filter(None, [end.error, *(f"File: {path}" for path in end.files)]):
        await thread.say(text)
    return STOP_REASONS.get(end.stop, "max_turn_requests")


async def _start(thread: Thread, blocks: Sequence[Block]) -> TurnStream | None:
    """None if it was a command that starts no turn."""
    with TemporaryDirectory() as folder:
        message = read_prompt(blocks, Path(folder))
        prompt = await prompt_for(thread, message.text)
        if prompt is None:
            return None
        stream = await thread.client.stream(
            prompt.text,
            typed=message.text if prompt.text != message.text else "",
            files=message.files,
            agent=thread.agent,
            session=thread.session or None,
            key="" if thread.session else thread.id,
            cwd=thread.cwd,
            model=thread.model,
            mode=prompt.mode or thread.mode,
            effort=thread.effort,
            attended=True,
        )
    thread.session = stream.session
    return stream


class TurnRelay:
    """Passes a turn's events on to the editor, and knows which calls and questions are open."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        self._calls: list[str] = []
        """Their ids, in the order in which they run."""
        self._tasks: dict[int, str] = {}
        self._asking: dict[str, asyncio.Task[None]] = {}

    async def show(self, event: TurnEvent) -> None:
        thread = self._thread
        match event:
            case pb.StreamChunk():
                await thread.update(updates.message(event.content))
            case pb.StreamThinking():
                await thread.update(updates.thought(event.content))
            case pb.StepEndEvent():
                await thread.update(updates.usage(event))
            case pb.StepRestartEvent():
                await thread.say(f"{event.reason} Disregard the reply so far: it starts again.")
            case pb.NoticeEvent():
                await thread.say(event.text)
            case pb.TodosEvent():
                await thread.update(updates.plan(event))
            case pb.ToolStartEvent():
                self._calls = [call.id for call in event.calls]
                for call in event.calls:
                    await thread.update(updates.call_started(call, thread.cwd))
                await self._show_running()
            case pb.CommandOutputEvent():
                await self._show_running(event.text)
            case pb.TaskEvent():
                self._tasks[event.number] = task_line(event, 200)
                await self._show_running("\n".join(self._tasks.values()))
            case pb.ToolResultEvent():
                self._calls = [call for call in self._calls if call != event.call_id]
                self._tasks = {}
                await thread.update(updates.call_finished(event, thread.cwd))
                await self._show_running()
            case pb.AskUserEvent():
                self._ask(event)
            case pb.AnsweredEvent() if event.id in self._asking:
                self._asking.pop(event.id).cancel()

    def withdraw_questions(self) -> None:
        for task in self._asking.values():
            task.cancel()

    async def _show_running(self, output: str = "") -> None:
        if self._calls and not self._asking:  # It would replace what the person is to approve.
            await self._thread.update(updates.call_running(self._calls[0], output))

    def _ask(self, event: pb.AskUserEvent) -> None:
        """A subagent's call is unknown to the editor, so it asks under the call that started it."""
        call_id = event.approval.call_id
        if call_id not in self._calls:
            call_id = self._calls[0] if self._calls else event.id
        self._asking[event.id] = asyncio.create_task(questions.ask(self._thread, event, call_id))
