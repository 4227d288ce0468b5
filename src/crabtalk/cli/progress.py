"""What `crabtalk run` tells and asks on standard error while a turn goes on."""

import asyncio
import os
import sys
import termios

import click

from crabtalk.client import Client, DaemonError, TurnStream
from crabtalk.client.describe import (
    one_line,
    printable,
    resolve_answer,
    subject_of,
    task_line,
    todo_line,
)
from crabtalk.client.stream import TurnEvent
from crabtalk.protocol import pb

VERDICTS = {"y": "once", "yes": "once", "s": "session", "a": "always"}


class Progress:
    """Shows a turn's tool calls and notices, and puts its questions to the terminal."""

    def __init__(self, client: Client, stream: TurnStream, attended: bool) -> None:
        self._client = client
        self._session = stream.session
        self._attended = attended
        self._subjects: dict[str, str] = {}
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._keyboard = asyncio.Lock()
        self._held: list[str] = []
        if stream.queued:
            _say("Waiting for the turn that is running in this session.")

    def show(self, event: TurnEvent) -> None:
        match event:
            case pb.ToolStartEvent():
                self._subjects = {call.id: subject_of(call.arguments) for call in event.calls}
            case pb.ToolResultEvent():
                subject = one_line(self._subjects.get(event.call_id, ""), 60)
                why = event.output.strip().rpartition("\n")[2]
                status = one_line(why, 160) if event.is_error else f"{event.duration_ms} ms"
                sign = "✗" if event.is_error else "✓"
                self._report(f"{sign} {one_line(event.name, 64)} {subject}: {status}")
            case pb.NoticeEvent():
                self._report(event.text)
            case pb.TaskEvent():
                self._report(f"  {task_line(event, 160)}")
            case pb.TodosEvent() if event.items:
                self._report(f"  {todo_line(event, 160)}")
            case pb.StepRestartEvent():
                self._report(f"{event.reason} Starting the reply again.")
            case pb.AskUserEvent() if self._attended:
                self._asking[event.id] = asyncio.create_task(self._ask(event))
            case pb.AnsweredEvent() if event.id in self._asking:
                self._asking.pop(event.id).cancel()

    def close(self) -> None:
        for task in self._asking.values():
            task.cancel()
        self._release()

    def _report(self, line: str) -> None:
        """Not into the middle of a question that is being answered."""
        self._held.append(line)
        if not self._keyboard.locked():
            self._release()

    def _release(self) -> None:
        while self._held:
            _say(self._held.pop(0))

    async def _ask(self, event: pb.AskUserEvent) -> None:
        async with self._keyboard:
            try:
                if event.HasField("approval"):
                    await self._approve(event.id, event.approval)
                else:
                    answers = {q.question: await _choose(q) for q in event.questions}
                    await self._client.answer(self._session, event.id, answers)
            except DaemonError as error:
                _say(str(error))
            finally:
                self._release()

    async def _approve(self, question: str, approval: pb.ApprovalInfo) -> None:
        _say(f"\n{approval.tool}: {approval.target}\n{approval.diff}".rstrip())
        _say(f"This needs your approval: {approval.reason}.")
        if approval.diff_is_cut:
            _say("The change goes on, and the rest is too long to show.")
        always = " [a]lways," if approval.rules else ""
        prompt = f"Allow it? [y]es, this [s]ession,{always} [N]o, or say why not: "
        verdict = ""
        while not verdict or (verdict == "always" and not approval.rules):
            typed = await _read_line(prompt)
            verdict = VERDICTS.get(typed.lower(), "deny")
        reason = "" if verdict != "deny" or typed.lower() in ("n", "no") else typed
        await self._client.approve(self._session, question, verdict, reason)


async def _choose(question: pb.AskQuestion) -> str:
    _say(f"\n{question.question}")
    for number, option in enumerate(question.options, 1):
        _say(f"  {number}. {option.label}  {option.description}".rstrip())
    return resolve_answer(question, await _read_line("Your answer: "))


async def _read_line(prompt: str) -> str:
    """A line from the terminal, read so that the wait can be cancelled."""
    descriptor = sys.stdin.fileno()
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    termios.tcflush(descriptor, termios.TCIFLUSH)  # What was typed earlier is no answer to this.
    click.echo(prompt, err=True, nl=False)
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
    return os.read(descriptor, 65536).decode(errors="replace").strip()


def _say(text: str) -> None:
    click.echo(printable(text), err=True)
