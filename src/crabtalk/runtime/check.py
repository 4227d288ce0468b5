"""Run one command for a job that may then have no turn, and so no session."""

import json
from dataclasses import replace

from crabllm import ToolCall
from crabtalk.agent.errors import Refused
from crabtalk.config.names import DEFAULT_AGENT
from crabtalk.context.prompt import SMALL_WINDOW
from crabtalk.runtime.admission import acceptance, working_folder
from crabtalk.runtime.core import Runtime
from crabtalk.runtime.gate import SessionApprovals
from crabtalk.runtime.toolbox import Toolbox
from crabtalk.sessions.log import SessionLog
from crabtalk.sessions.submission import Submission

SECONDS = 60
NO_SESSION = 0
NO_PROGRAM = ("[Exit code 126.]", "[Exit code 127.]")


async def run_check(runtime: Runtime, request: Submission, command: str) -> str:
    """One at a time. It takes the tool pipeline like any call, and is always in the sandbox."""
    setup, known = runtime.setup, request.session and runtime.info(request.session)
    agent = known.agent if known else request.agent or DEFAULT_AGENT
    if agent not in setup.config.agents:
        raise Refused(404, f"There is no agent {agent!r}.")
    if (request.mode or setup.config.file.permissions.mode) == "bypass":
        request = replace(request, mode="dont-ask")
    scratch = setup.home.run / "check.jsonl"
    scratch.write_bytes(b"")
    log, cwd = SessionLog(scratch), working_folder(request.cwd or (known.cwd if known else ""))
    accepted = acceptance(request, setup, agent, "", cwd, log.transcript)
    toolbox = Toolbox(
        runtime.ticket(NO_SESSION, agent, accepted, SMALL_WINDOW), log, SessionApprovals()
    )
    call = ToolCall(request.key, "bash", json.dumps({"command": command, "timeout": SECONDS}))
    try:
        output, ran = await toolbox.pipeline.run_aside(call)
    finally:
        await setup.guard.sandboxes.close_session(NO_SESSION)
    if not ran:
        denied = toolbox.gate.denied
        raise Refused(403, f"Its check could not run: {denied[0].reason if denied else output}.")
    if output.endswith(NO_PROGRAM):  # It would stay "unchanged" for ever.
        raise Refused(400, f"Its check could not run: {output[-300:]}")
    return output
