"""The slash commands about crabtalk itself: its spending, health, set-up, profiles and updates."""

import asyncio
import os
import shlex
import subprocess
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from crabtalk.client import DaemonError
from crabtalk.client.conversation import CommandError, Conversation, Prompt, Reply
from crabtalk.client.describe import count, dollars, one_line
from crabtalk.client.usage import cached_share, grouped, total
from crabtalk.config.home import Home
from crabtalk.config.names import COMMAND, COMMAND_ADVICE
from crabtalk.protocol import pb
from crabtalk.services.launch import is_claimed

MAX_ROWS = 5
MAX_USAGE_ROWS = 7
ALL_TIME_DAYS = 3650
USUAL_HOME = ".crabtalk"
COPIED_TO_A_PROFILE: tuple[str, ...] = ("provider", "providers", "groups", "pricing")
ONBOARD = (
    "Help me set you up. Run your `doctor` and `settings` tools to see how things stand. {task} "
    "Ask one question at a time. Look each step up with your `manual` tool, and propose changes "
    "with `settings`. Never ask for a key or a token: tell me the command that takes it."
)
EVERYTHING = (
    "Ask what to call me, my time zone and what you should always know, and pin that in memory. "
    "Then offer what is missing of: a chat app, a fallback model, voice and a morning brief."
)


async def usage(conversation: Conversation, _: str) -> Reply:
    client, state = conversation.client, conversation.state
    report = partial(client.usage, own=not client.is_owner)
    table = {}
    if state.session:
        table["This session"] = _spending((await report(ALL_TIME_DAYS, state.session)).rows)
        if context := conversation.context_size():
            table["Context"] = context
    month = (await report(days=30)).rows
    table["Today"] = _spending((await report(days=1)).rows)
    table["30 days"] = _spending(month)
    if client.is_owner and not state.is_group:  # The owner's agents and jobs are private.
        for column in ("day", "model", "agent", "job"):
            for name, rows in list(grouped(month, column).items())[:MAX_USAGE_ROWS]:
                label = name if column == "day" else f"{column} {name}"
                table[one_line(label, 60)] = _spending(rows)
    return Reply(table=table)


def _spending(rows: Sequence[pb.UsageRow]) -> str:
    spent = total(rows)
    tokens_in = f"{spent.prompt_tokens:,} in ({cached_share(spent)} cached)"
    tokens_out = f"{spent.completion_tokens:,} out"
    return f"{dollars(spent.cost_usd)}, {count(spent.calls, 'call')}, {tokens_in}, {tokens_out}"


async def doctor(conversation: Conversation, _: str) -> Reply:
    try:
        info = await conversation.client.start()
    except DaemonError as error:
        if conversation.state.is_group:
            return Reply(text="The daemon cannot be reached. `crabtalk doctor` says why.")
        return Reply(table={"Daemon": str(error)})
    own_rows, own_warnings = await conversation.health()
    table = {
        "Daemon": f"version {info.version}, running {info.running_turns} turns",
        "Model": info.model or "none is set up",
        **own_rows,
    }
    warnings = dict.fromkeys([*own_warnings, *info.warnings])
    if conversation.state.is_group:  # The findings name the owner's files and settings.
        text = f"`crabtalk doctor` has {count(len(warnings), 'warning')}." if warnings else ""
        return Reply(table=table, text=text)
    from crabtalk.services.doctor import doctor_findings  # Too slow to load for every `run`.

    lines = await doctor_findings(conversation.client.home, os.environ, conversation.state.folder)
    lines += [f"! {warning}" for warning in warnings if not any(warning in each for each in lines)]
    return Reply(table=table, text="\n".join(lines))


async def restart(conversation: Conversation, _: str) -> Reply:
    # These are too slow to load for every `run`.
    from crabllm import ConfigError
    from crabtalk.config.load import load_config

    try:
        load_config(conversation.client.home, os.environ)
    except ConfigError as error:  # With wrong settings the daemon would not come back.
        if conversation.state.is_group:
            raise CommandError("The settings are wrong. `crabtalk doctor` says how.") from None
        raise CommandError(str(error)) from None
    await conversation.restart_daemon()
    return Reply(text="The daemon has restarted.")


async def onboard(conversation: Conversation, topic: str) -> Reply:
    _require_private(conversation)
    if not (await conversation.client.start()).model:
        raise CommandError("No model is set up yet. Run `crabtalk` in a terminal to choose one.")
    task = f"Set up only this: {topic}." if topic else EVERYTHING
    return Reply(prompt=Prompt(ONBOARD.format(task=task)))


async def profiles(conversation: Conversation, name: str) -> Reply:
    """A profile is a home beside the main one, with the profile's name after a hyphen."""
    _require_private(conversation)
    own = conversation.client.home
    is_profile = own.root.name.startswith(f"{USUAL_HOME}-")
    main = own.root.with_name(USUAL_HOME) if is_profile else own.root
    if name:
        if not COMMAND.fullmatch(name):
            raise CommandError(COMMAND_ADVICE.replace("a command's", "A profile's"))
        home = Home(main if name == "default" else f"{main}-{name}")
        made = ""
        if not home.root.exists():
            await asyncio.to_thread(_make_profile, home, own)
            made = f"Made the profile {name}, with your providers and an empty memory. "
        return Reply(text=f"{made}To use it, run: {_command_for(home.root)}")
    prefix = f"{main.name}-"
    others = (path for path in sorted(main.parent.iterdir()) if path.name.startswith(prefix))
    homes = {"default": Home(main)} | {p.name.removeprefix(prefix): Home(p) for p in others}
    items = [
        f"{'▸' if home.root == own.root else '·'} {profile}: {home.root}, "
        f"{'running' if is_claimed(home) else 'stopped'}"
        for profile, home in homes.items()
        if home.format.is_file()
    ]
    advice = (
        "Each is an assistant of its own, so this conversation cannot switch to another. To talk "
        "to one, run `CRABTALK_HOME=FOLDER crabtalk` in a terminal. /profiles NAME makes a new one."
    )
    return Reply(items, text=advice)


def _command_for(root: Path) -> str:
    return f"CRABTALK_HOME={shlex.quote(str(root))} crabtalk"


def _make_profile(new: Home, own: Home) -> None:
    """Chat apps are not copied, since two profiles cannot share a bot."""
    # These are too slow to load for every `run`.
    import tomlkit

    from crabllm import ConfigError
    from crabllm.config.source import Source
    from crabtalk.config.atomic import replace_file

    try:
        tables = {new.keys: Source.read(own.keys).table, new.config: Source.read(own.config).table}
    except ConfigError as error:
        raise CommandError(str(error)) from None
    new.create()
    for path, table in tables.items():
        copied = {key: table[key] for key in COPIED_TO_A_PROFILE if key in table}
        if model := table.get("system", {}).get("crab", {}).get("model"):
            copied["system"] = {"crab": {"model": model}}
        replace_file(path, tomlkit.dumps(copied).encode(), 0o600)


async def mission_control(conversation: Conversation, _: str) -> Reply:
    """What waits for the owner, what is to come, what has happened, and what it cost."""
    _require_private(conversation)
    client = conversation.client
    waiting = [f"{w.approval.tool}, in session {w.session}" for w in await client.approvals()]
    if proposals := len(list(client.home.proposals.glob("*/SKILL.md"))):
        waiting.append(f"{count(proposals, 'proposed skill')}: `crabtalk skills proposals`")
    jobs = sorted(await client.cron.list(), key=lambda job: (not job.next_run, job.next_run))
    sections = {
        "Waiting for you": waiting,
        "Jobs": [
            f"{job.id}, {_time(job.next_run) or job.state}: "
            f"{job.message or job.prompt or job.skill}"
            for job in jobs
        ],
        "Last runs": [
            f"job {run.job}, {_time(run.due)}: {run.outcome} {run.detail}"
            for run in await client.cron.history(limit=MAX_ROWS)
        ],
        "Last sessions": [
            f"{info.id}, {_time(info.updated_at)}: {info.title or 'Untitled'}"
            for info in (await client.sessions())[:MAX_ROWS]
        ],
    }
    lines = []
    for heading, rows in sections.items():
        lines.append(f"{heading}:" if rows else f"{heading}: none")
        lines += [f"· {one_line(row, 100)}" for row in rows[:MAX_ROWS]]
        if len(rows) > MAX_ROWS:
            lines.append(f"· and {len(rows) - MAX_ROWS} more")
    info = await client.start()
    table = {"Running": count(info.running_turns, "turn"), "Warnings": str(len(info.warnings))}
    for label, days in (("Today", 1), ("30 days", 30)):
        spent = total((await client.usage(days=days)).rows)
        table[label] = f"{dollars(spent.cost_usd)}, {count(spent.calls, 'call')}"
    return Reply(lines, table)


def _time(written: str) -> str:
    return f"{datetime.fromisoformat(written).astimezone():%a %d %b %R}" if written else ""


async def evolve(conversation: Conversation, _: str) -> Reply:
    from crabtalk.services.control import CRABTALK_COMMAND

    _require_private(conversation)
    home = conversation.client.home
    command = [*CRABTALK_COMMAND, "update"]
    environ = {**os.environ, "CRABTALK_HOME": str(home.root)}
    if chat := conversation.destination():  # The update stops this very process.
        with home.log.with_name("update.log").open("ab") as log:
            await asyncio.create_subprocess_exec(
                *(*command, "--report-to", chat),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environ,
                start_new_session=True,
            )
        where = "in your usual chat, or the outbox," if chat == "owner" else "here"
        return Reply(text=f"Looking for an update. I will tell you {where} how it went.")
    done = await asyncio.to_thread(
        subprocess.run,
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=environ,
        start_new_session=True,
    )
    said = (done.stdout + done.stderr).decode(errors="replace").strip()
    if done.returncode:
        raise CommandError(said)
    return Reply(text=said)


def _require_private(conversation: Conversation) -> None:
    if conversation.state.is_group:
        raise CommandError("That shows your own set-up, so send it in a private chat.")
