"""Approvals and the agent's questions, both put to the editor as permission requests."""

from acp import RequestError, schema

from crabtalk.acp import updates
from crabtalk.acp.thread import Thread
from crabtalk.client import DaemonError
from crabtalk.client.describe import one_line, printable
from crabtalk.protocol import pb

IN_THE_CHAT = "The user will answer in the chat. Put the question in your reply, and end your turn."


async def ask(thread: Thread, event: pb.AskUserEvent, call_id: str) -> None:
    """`call_id` is the call under which the editor shows it."""
    client = thread.client
    try:
        if event.HasField("approval"):
            verdict = await _verdict(thread, event.approval, call_id)
            await client.approve(thread.session, event.id, verdict)
        else:
            answers = {q.question: await _answer(thread, q, call_id) for q in event.questions}
            await client.answer(thread.session, event.id, answers)
    except DaemonError as error:
        if error.code != 404:  # It has been answered elsewhere, or the turn is over.
            await thread.say(str(error))
            await thread.cancel()


async def _verdict(thread: Thread, approval: pb.ApprovalInfo, call_id: str) -> str:
    options = [
        schema.PermissionOption(option_id="once", name="Allow once", kind="allow_once"),
        schema.PermissionOption(
            option_id="session", name="Allow in this session", kind="allow_always"
        ),
        schema.PermissionOption(option_id="deny", name="Refuse", kind="reject_once"),
    ]
    if approval.rules:
        name = one_line(f"Always allow {', '.join(approval.rules)}", 200)
        options.insert(
            2, schema.PermissionOption(option_id="always", name=name, kind="allow_always")
        )
    about = f"{printable(approval.target)}\n\nThis needs your approval: {approval.reason}."
    if approval.diff_is_cut:
        about += " The change goes on, and the rest is too long to show."
    call = schema.ToolCallUpdate(
        tool_call_id=call_id,
        title=one_line(f"{approval.tool} {approval.target}", 200),
        kind=updates.KINDS.get(approval.tool, "other"),
        status="pending",
        content=[*updates.text_content(about), *updates.diff_content(approval.diff, thread.cwd)],
    )
    verdict = await _chosen(thread, call, options) or "deny"
    if verdict != "deny":
        await thread.update(updates.call_running(call_id))
    return verdict


async def _answer(thread: Thread, question: pb.AskQuestion, call_id: str) -> str:
    """A permission request has only buttons, so any other answer comes as the next message."""
    if question.multi_select or not question.options:
        return IN_THE_CHAT
    labels = {str(number): option.label for number, option in enumerate(question.options)}
    options = [
        schema.PermissionOption(option_id=number, name=label, kind="allow_once")
        for number, label in labels.items()
    ]
    options.append(
        schema.PermissionOption(option_id="other", name="Something else", kind="reject_once")
    )
    call = schema.ToolCallUpdate(tool_call_id=call_id, title=question.question)
    return labels.get(await _chosen(thread, call, options), IN_THE_CHAT)


async def _chosen(
    thread: Thread, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]
) -> str:
    """The id of one of the options. Empty if the editor chose none of them, or cannot ask."""
    try:
        reply = await thread.editor.request_permission(
            session_id=thread.id, tool_call=call, options=options
        )
    except (RequestError, ValueError):
        return ""
    chosen = reply.outcome.option_id if isinstance(reply.outcome, schema.AllowedOutcome) else ""
    return chosen if any(option.option_id == chosen for option in options) else ""
