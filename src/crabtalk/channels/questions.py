"""A turn's approvals and questions, asked one at a time with buttons and numbered options."""

from msgspec import Struct

from crabtalk.channels.adapter import Address, Button, Incoming
from crabtalk.channels.send_queue import OutgoingMessage
from crabtalk.channels.text.markdown import fenced, literal
from crabtalk.client.describe import printable, resolve_answer
from crabtalk.protocol import pb

VERDICTS = {
    "Allow once": "once",
    "Allow for this session": "session",
    "No": "deny",
    "Always allow": "always",
}
MAX_DIFF_CHARS = 3000


class OpenQuestion(Struct):
    """An approval or a set of questions that waits for its answers."""

    id: str
    encoded: bytes
    answers: list[str] = []
    since: float = 0
    """When it was asked. A message that came before then does not answer it."""

    @property
    def event(self) -> pb.AskUserEvent:
        return pb.AskUserEvent.FromString(self.encoded)

    @property
    def is_approval(self) -> bool:
        return self.event.HasField("approval")

    @property
    def is_complete(self) -> bool:
        return len(self.answers) >= len(self.event.questions)

    @property
    def tag(self) -> str:
        return f"{self.id}:{len(self.answers)}"

    @property
    def question(self) -> pb.AskQuestion:
        if not self.is_approval:
            return self.event.questions[len(self.answers)]
        approval = self.event.approval
        parts = [literal(f"Allow {approval.tool}? {approval.reason}"), _code_block(approval.target)]
        if approval.diff:
            parts.append(_code_block(approval.diff[:MAX_DIFF_CHARS], "diff"))
            if approval.diff_is_cut or len(approval.diff) > MAX_DIFF_CHARS:
                parts.append("The change goes on.")
        options = [pb.AskOption(label=label) for label in VERDICTS]
        options[-1].description = ", ".join(approval.rules)
        offered = options if approval.rules else options[:-1]
        return pb.AskQuestion(question="\n\n".join(parts), options=offered)

    def as_message(self, to: Address) -> OutgoingMessage:
        question = self.question
        options = list(enumerate(question.options, 1))
        lines = [
            f"{number}. {literal(': '.join(filter(None, (option.label, option.description))))}"
            for number, option in options
        ]
        how = "Reply with numbers, such as 1, 3" if question.multi_select else "Reply with a number"
        how += "." if self.is_approval else ", or in your own words."
        text = question.question
        if options:
            text = "\n\n".join([text, "\n".join(lines), how])
        buttons = tuple(Button(option.label, f"{self.tag}:{number}") for number, option in options)
        return OutgoingMessage(
            f"ask-{self.tag}", to, text, buttons=() if question.multi_select else buttons
        )

    def answer_in(self, message: Incoming, free_text: bool) -> str:
        """Empty if the message does not answer this question."""
        tag, _, number = message.pressed.rpartition(":")
        if message.pressed and tag != self.tag:
            return ""
        typed = number or message.text.strip()
        picked = resolve_answer(self.question, typed)
        labels = [option.label for option in self.question.options]
        if picked != typed or picked in labels:
            return picked
        return typed if free_text and not (self.is_approval or message.attachments) else ""


def _code_block(text: str, language: str = "") -> str:
    return fenced(printable(text), language)
