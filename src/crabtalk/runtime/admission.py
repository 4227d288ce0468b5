"""What a message must be like to be taken on, and the terms on which it is."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from crabllm import GatewayError
from crabllm.config.checking import nearest
from crabtalk.agent.errors import Refused
from crabtalk.agent.principal import Principal
from crabtalk.config.home import default_workspace
from crabtalk.config.names import (
    DESTINATION,
    DESTINATION_ADVICE,
    MODES,
    toolchain,
)
from crabtalk.context.prompt import working_window
from crabtalk.guard.rules import Rule
from crabtalk.protocol import MAX_TEXT
from crabtalk.runtime.ticket import Setup
from crabtalk.sessions.records import Accepted, Budget, now
from crabtalk.sessions.submission import Submission
from crabtalk.sessions.transcript import Transcript

GOAL = re.compile(r"/goal\s+(\S.*)", re.DOTALL)
NO_MODEL = "No model is set up. Run `crabtalk` to choose one, or add a provider to {}."
MAX_WAITING = 64


def check(request: Submission) -> None:
    if not (request.text.strip() or request.files):
        raise Refused(400, "The message is empty. Say what you want done.")
    if len(request.text.encode()) > MAX_TEXT:
        raise Refused(413, "The message is over 4 MiB. Save it in a file, and name that instead.")
    if len(request.principal.sender) > 200:
        raise Refused(400, "A sender's name has at most 200 characters.")
    if len(request.key) > 200:
        raise Refused(400, "A message's key has at most 200 characters.")
    if request.deliver and not DESTINATION.fullmatch(request.deliver):
        raise Refused(400, DESTINATION_ADVICE)
    if request.text.strip() == "/goal":
        raise Refused(400, "Say what the goal is: /goal the tests pass")
    if not 0 <= request.max_cost_usd <= 1e9:
        raise Refused(400, "The most that a turn may cost is a number of dollars, such as 0.5.")
    if request.mode and request.mode not in MODES:
        raise Refused(400, f"The mode must be one of: {', '.join(MODES)}.")
    try:
        for rule in request.allow:
            Rule.parse(rule)
    except ValueError as error:
        raise Refused(400, str(error)) from None


def in_session(principal: Principal, transcript: Transcript) -> Principal:
    """Memory that enters a session stays there, so it is only ever that of who can read it."""
    if transcript.scope in ("", principal.scope):
        return principal
    if transcript.scope == "owner":
        raise Refused(403, "That session is the owner's alone.")
    if principal.group:
        raise Refused(403, "That session belongs to another chat. Start a new one.")
    return replace(principal, group=f"session-{transcript.id}")


def budget_for(request: Submission, setup: Setup, agent: str) -> Budget:
    """A subagent draws on its parent's. Any other turn has one of its own."""
    limits, parent = setup.config.file.limits, request.parent_budget
    local_only = setup.config.agents[agent].local_only or bool(parent and parent.local_only)
    if parent and request.principal.via == "subagent":
        return replace(parent, local_only=local_only)
    unique = os.urandom(8).hex()
    if request.principal.via == "job":
        return Budget(f"job {unique}", limits.job_usd, limits.job_tokens, request.job, local_only)
    usd = request.max_cost_usd or limits.turn_usd
    return Budget(f"turn {unique}", usd, limits.turn_tokens, local_only=local_only)


def working_folder(path: str) -> str:
    if not path:
        return str(default_workspace().resolve())
    if len(path) > 4000 or not Path(path).is_absolute() or not Path(path).is_dir():
        raise Refused(400, f"The working folder {path[:300]!r} must exist, and be a full path.")
    return str(Path(path).resolve())


async def model_for(setup: Setup, agent: str, wanted: str) -> tuple[str, int]:
    """The model, and the window to work in."""
    agents = setup.config.agents
    if agent not in agents:
        raise Refused(404, f"There is no agent {agent[:80]!r}. {nearest(agent, list(agents))}")
    if not setup.config.gateway.providers or not (model := wanted or agents[agent].model):
        raise Refused(412, NO_MODEL.format(setup.home.config))
    try:
        window = await setup.gateway.context_window(model)
    except GatewayError as error:
        raise Refused(404, str(error)) from None
    return model, working_window(window, bool(setup.config.context_window(model)))


def acceptance(
    request: Submission, setup: Setup, agent: str, model: str, cwd: str, transcript: Transcript
) -> Accepted:
    goal = GOAL.match(request.text)
    return Accepted(
        next_number(transcript),
        goal[1] if goal else request.text,
        in_session(request.principal, transcript),
        cwd,
        model=model,
        mode="plan" if setup.config.agents[agent].read_only else request.mode,
        allow=request.allow,
        budget=budget_for(request, setup, agent),
        goal=goal[1] if goal else "",
        schema=request.schema,
        key=request.key,
        deliver=request.deliver,
        env=toolchain(request.environ),
        lineage=request.lineage,
        max_steps=request.max_steps,
        voice=request.voice,
        reply_to=request.reply_to,
    )


def joining(running: Accepted, request: Submission, transcript: Transcript) -> Accepted:
    """A message that steers a turn has that turn's terms."""
    own = {"text": request.text, "key": request.key, "images": (), "at": now()}
    return replace(running, number=next_number(transcript), steers=running.number, **own)


def next_number(transcript: Transcript) -> int:
    if len(transcript.undelivered) >= MAX_WAITING and transcript.turns.unfinished:
        raise Refused(429, f"{MAX_WAITING} messages are waiting in this session. Try later.")
    return transcript.last_number + 1
