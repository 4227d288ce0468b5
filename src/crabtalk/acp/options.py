"""The menus that an editor shows for a thread: its mode, its model and its effort."""

from acp import schema

from crabtalk.acp.thread import Thread
from crabtalk.client import DaemonError
from crabtalk.client.commands import EFFORT_CHOICES

MODES = {
    "plan": "Reads, and changes nothing",
    "ask": "Asks before edits and commands",
    "accept-edits": "Edits freely, and asks before commands",
    "auto": "Works freely in the sandbox, and asks to leave it",
    "dont-ask": "Works freely in the sandbox, and never leaves it",
    "bypass": "Has no sandbox, and asks nothing",
}
CATEGORIES = {"mode": "mode", "model": "model", "effort": "thought_level"}
Setting = schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean


async def modes(thread: Thread) -> schema.SessionModeState:
    return schema.SessionModeState(
        current_mode_id=thread.mode or await thread.client.default_mode(),
        available_modes=[
            schema.SessionMode(id=mode, name=mode, description=about)
            for mode, about in MODES.items()
        ],
    )


async def settings(thread: Thread) -> list[Setting]:
    return [
        schema.SessionConfigOptionSelect(
            id=name,
            name=name.capitalize(),
            category=CATEGORIES[name],
            current_value=current,
            options=[schema.SessionConfigSelectOption(value=v, name=v) for v in values],
        )
        for name, (current, values) in (await _menus(thread)).items()
    ]


async def choose(thread: Thread, name: str, value: str) -> None:
    """It holds from the next turn."""
    menus = await _menus(thread)
    if name not in menus:
        raise DaemonError(400, f"The option must be one of: {', '.join(menus)}.")
    if value not in menus[name][1]:
        raise DaemonError(400, f"The {name} must be one of: {', '.join(menus[name][1])}.")
    if name == "mode":
        thread.mode = value
    elif name == "model":
        thread.model = value
    else:
        thread.effort = "" if value == "default" else value


async def _menus(thread: Thread) -> dict[str, tuple[str, list[str]]]:
    """For each, the current value and all the values."""
    client = thread.client
    model_of = {agent.name: agent.model for agent in await client.agents()}
    if thread.agent not in model_of:
        known = ", ".join(model_of)
        raise DaemonError(404, f"There is no agent {thread.agent[:80]!r}. There are: {known}.")
    model = thread.model or model_of[thread.agent]
    listed = {each.name for each in await client.models() if each.enabled and "*" not in each.name}
    return {
        "mode": (thread.mode or await client.default_mode(), list(MODES)),
        "model": (model, sorted({model, *listed})),
        "effort": (thread.effort or "default", list(EFFORT_CHOICES)),
    }
