"""What a hook that was written for Claude Code is given, and what its answer means."""

import json
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from crabtalk.config.foreign.claude_settings import ClaudeHook
from crabtalk.config.foreign.files import table_in
from crabtalk.config.foreign.tool_names import claude_name


def applies(hook: ClaudeHook, tool: str, turn: int) -> bool:
    if hook.claude_event == "SessionStart":
        return turn == 1 and bool(re.search(hook.match, "startup"))
    if not (tool and hook.match):
        return True
    if re.fullmatch(r"[\w|, -]+", hook.match):
        return claude_name(tool) in re.split(r"\s*[|,]\s*", hook.match)
    return bool(re.search(hook.match, claude_name(tool)))


def command_of(hook: ClaudeHook) -> str:
    return f"export CLAUDE_PROJECT_DIR={shlex.quote(hook.project)}\n{hook.command}"


def payload_for(hook: ClaudeHook, ours: dict[str, Any]) -> dict[str, Any]:
    theirs = {
        "hook_event_name": hook.claude_event,
        "session_id": str(ours["session"]),
        "cwd": ours["cwd"],
    }
    if "tool" in ours:
        arguments = dict(ours["arguments"])
        if ours["tool"] in ("read", "write", "edit"):
            path = Path(ours["cwd"]) / Path(arguments.pop("path")).expanduser()
            arguments["file_path"] = str(path.resolve())
        theirs |= {"tool_name": claude_name(ours["tool"]), "tool_input": arguments}
    names = {"result": "tool_response", "message": "prompt", "content": "last_assistant_message"}
    return theirs | {new: ours[old] for old, new in names.items() if old in ours}


def answer_of(hook: ClaudeHook, output: str) -> tuple[str, bool]:
    """For one that exited with 0: the text that counts, and whether it blocks.

    It can only narrow what the permissions allow, so `allow` does nothing, and `ask` blocks.
    """
    answer = _json_in(output)
    if answer is None:
        return (output if hook.event == "turn_start" else ""), False
    specific = table_in(answer, "hookSpecificOutput")
    reason = specific.get("permissionDecisionReason") or answer.get("reason")
    if (
        specific.get("permissionDecision") in ("deny", "ask")
        or answer.get("decision") == "block"
        or answer.get("continue") is False
    ):
        return str(reason or answer.get("stopReason") or "It gave no reason."), True
    return str(specific.get("additionalContext") or ""), False


def _json_in(output: str) -> dict[str, Any] | None:
    """Standard error is mixed into the output, so other lines may stand around it."""
    for start in re.finditer(r"(?m)^\s*(?=\{)", output):
        with suppress(ValueError, RecursionError):
            return dict(json.JSONDecoder().raw_decode(output, start.end())[0])
    return None
