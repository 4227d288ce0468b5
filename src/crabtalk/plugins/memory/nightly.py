"""The nightly pass that tidies memory, when `[learning]` is on."""

from contextlib import suppress
from functools import partial

from crabllm import GatewayError
from crabtalk.config.load import Config
from crabtalk.config.times import machine_zone, time_of_day, zone_named
from crabtalk.context.size import room_for_text
from crabtalk.plugins.memory.consolidation import Pass
from crabtalk.plugins.memory.store import Memory
from crabtalk.sdk import Host, Refused
from crabtalk.sdk.routines import INTERRUPTED, Attempt, Result, Routine
from crabtalk.timing.timetable import Cron

NAME = "learning"
GRACE_S = 23 * 3600
"""A laptop sleeps at night, and does it when it wakes."""


def must_stay_local(config: Config) -> bool:
    """Agents share one memory, so what one of them must keep on this machine, all must."""
    return any(agent.local_only for agent in config.agents.values())


def routines(host: Host, memory: Memory) -> list[Routine]:
    file = host.config.file
    if not file.learning.enabled:
        return []
    at, zone = time_of_day(file.learning.at), file.system.timezone or "UTC"
    with suppress(ValueError):
        zone = file.system.timezone or machine_zone()
    every_night = Cron(f"{at.minute} {at.hour} * * *", zone_named(zone))
    work = partial(_tidy, host, memory)
    return [Routine(name=NAME, label="Learning", timetable=every_night, work=work, grace=GRACE_S)]


async def _tidy(host: Host, memory: Memory, attempt: Attempt) -> Result:
    if attempt.resumed:
        return INTERRUPTED
    diary, seen = host.home.root / "LEARNING.md", set(attempt.memo.split())
    try:
        config = host.config
        model = await host.job_model(NAME, config.file.learning.model, must_stay_local(config))
    except Refused as error:
        return Result("failed", str(error), memo=attempt.memo)
    work = Pass(memory, diary, model.ask, room_for_text(model.window), seen)
    try:
        await work.run()
    except GatewayError as error:
        return Result("failed", str(error), 0, model.cost_usd, " ".join(seen | work.settled))
    detail = f"Entries changed: {work.changed}. Rewrites rejected: {work.rejected}."
    if work.changed or work.rejected:
        detail += f" See {diary}."
    return Result("done", detail, 0, model.cost_usd, " ".join(work.settled))
