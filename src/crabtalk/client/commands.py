"""The slash commands of the REPL, `crabtalk run` and the chat apps.

The built-in ones are listed here. Those of plug-ins run in the daemon. A built-in name wins over
a plug-in's, and a text that names neither goes to the daemon, where it may name a skill.
"""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from crabtalk.client import Client, DaemonError
from crabtalk.client import care_commands as care
from crabtalk.client import change_commands as changes
from crabtalk.client import prompt_commands as prompts
from crabtalk.client.conversation import CommandError, Conversation, Place, Prompt, Reply
from crabtalk.client.describe import one_line
from crabtalk.config.names import EFFORTS, MODES
from crabtalk.config.slash import command_for, parse_slash

OWNER_ONLY = "That command is owner only."
MAX_LISTED_SESSIONS = 15
EFFORT_CHOICES = ("default", *EFFORTS)


@dataclass(frozen=True)
class Command:
    """A slash command: its names, its line in `/help`, and the function that carries it out."""

    name: str
    run: Callable[[Conversation, str], Awaitable[Reply]]
    summary: str
    argument: str = ""
    """How the argument is shown in `/help`. Empty if the command takes none."""
    chat_name: str = ""
    """A second name, which is the one that chat apps list. Both names work everywhere."""
    choices: Sequence[str] = ()
    """The arguments that the REPL completes."""
    only_in: Place | None = None
    for_guests: bool = False
    starts_turn: bool = False
    """Whether it makes a message for the agent."""
    yields_to_skill: bool = False
    """Whether a skill of the same name, such as a project's own `/review`, runs in its place."""

    def name_in(self, place: Place) -> str:
        if place == "chat" and self.chat_name:
            return self.chat_name
        return self.name


def find_command(
    text: str, commands: Mapping[str, Command], place: Place
) -> tuple[Command, str] | None:
    """The command that `text` calls and its argument, or None if `text` is for the agent."""
    name, argument = parse_slash(text)
    if name.startswith("onboard:"):  # As OpenCrabs writes it: `/onboard:channels telegram`.
        name, argument = "onboard", f"{name.removeprefix('onboard:')} {argument}".strip()
    command = commands.get(name)
    if command is None:
        return None
    if name == "goal" and argument:
        return None  # The daemon starts a turn with that goal.
    # In a chat, people type "/stop please", and that must still stop the turn.
    ignores_extra_words = place == "chat" and name == command.name_in(place)
    if argument and not command.argument and not ignores_extra_words:
        advice = " Start with a space to send a message." if place == "terminal" else ""
        raise CommandError(f"/{name} takes nothing after it.{advice}")
    return command, argument


async def commands_for(text: str, client: Client) -> Mapping[str, Command]:
    """The commands to look `text` up in. The daemon is asked only if the name is not built in."""
    name, _ = parse_slash(text)
    if not name or name in COMMANDS:
        return COMMANDS
    return await all_commands(client)


async def all_commands(client: Client) -> dict[str, Command]:
    """Every command by each of its names. Without a daemon, only the built-in ones."""
    commands = dict(COMMANDS)
    try:
        from_plugins = await client.commands()
    except DaemonError:
        return commands
    for info in from_plugins:
        run = partial(_run_in_daemon, info.name)
        command = Command(info.name, run, info.summary, info.argument, for_guests=info.for_guests)
        commands.setdefault(info.name, command)
    return commands


def listed_in(place: Place, commands: Mapping[str, Command]) -> dict[str, Command]:
    """The commands that work in a place, each once, for its help and its menu."""
    return {
        command.name_in(place): command
        for command in commands.values()
        if command.only_in in (None, place)
    }


async def run_command(conversation: Conversation, command: Command, argument: str) -> Reply:
    """Raises `CommandError` and `DaemonError`."""
    if not (command.for_guests or conversation.client.is_owner):
        raise CommandError(OWNER_ONLY)
    if command.yields_to_skill:
        skills = (await conversation.client.skills(cwd=conversation.state.folder)).skills
        runnable = (skill for skill in skills if skill.enabled and not skill.only_for_model)
        if any(command_for(skill.name) == command.name for skill in runnable):
            return Reply(prompt=Prompt(f"/{command.name} {argument}".rstrip()))
    return await command.run(conversation, argument)


async def _run_in_daemon(name: str, conversation: Conversation, argument: str) -> Reply:
    state = conversation.state
    reply = await conversation.client.run_command(
        name, argument, session=state.session, cwd=state.folder
    )
    return Reply(
        markdown=reply.text, link=reply.link, link_label=reply.link_label, files=list(reply.files)
    )


async def _help(conversation: Conversation, _: str) -> Reply:
    is_owner = conversation.client.is_owner
    commands = listed_in(conversation.place, await all_commands(conversation.client))
    table = {
        f"/{name} {command.argument}".strip(): command.summary
        for name, command in commands.items()
        if is_owner or command.for_guests
    }
    if is_owner:
        table["/SKILL [TEXT]"] = "Have the agent follow a skill"
    return Reply(table={**table, **conversation.extra_help})


async def _clear(conversation: Conversation, _: str) -> Reply:
    await conversation.new_session()
    resume = COMMANDS["resume"].name_in(conversation.place)
    return Reply(text=f"A new session starts here. /{resume} has the earlier ones.")


async def _resume(conversation: Conversation, argument: str) -> Reply:
    if re.fullmatch(r"[0-9]{1,15}", argument):
        return await conversation.open_session(int(argument))
    if argument:
        raise CommandError("Give a session's number, or nothing to list them.")
    sessions = await conversation.sessions()
    if not sessions:
        return Reply(text="There are no sessions yet.")
    if conversation.browse(sessions):
        return Reply()
    items = [
        _list_item(f"{info.id} {info.title or 'Untitled'}", info.id == conversation.state.session)
        for info in sessions[:MAX_LISTED_SESSIONS]
    ]
    return Reply(items, text=_how_to_choose(conversation, "resume", "--session"))


async def _rename(conversation: Conversation, title: str) -> Reply:
    await conversation.client.rename(conversation.session(), title)
    return Reply(text=f"This session is now called {title}.")


async def _model(conversation: Conversation, name: str) -> Reply:
    client, state = conversation.client, conversation.state
    listed = {model.name for model in await client.models() if model.enabled}
    models = sorted(model for model in listed if "*" not in model)
    if not name:
        model_of = {agent.name: agent.model for agent in await client.agents()}
        current = state.model or model_of.get(state.agent)
        items = [_list_item(model, model == current) for model in models]
        return Reply(items, text=_how_to_choose(conversation, "model", "--model"))
    if "*" in name or not (name in models or any(fnmatchcase(name, entry) for entry in listed)):
        from crabllm.config.checking import nearest  # Too slow to load for every `run`.

        raise CommandError(f"No provider lists that model. {nearest(name[:100], models)}")
    await conversation.set_model(name)
    return Reply(text=f"This conversation now uses {name}.")


async def _mode(conversation: Conversation, name: str) -> Reply:
    if not name:
        current = conversation.state.mode or await conversation.client.default_mode()
        items = [_list_item(mode, mode == current) for mode in MODES]
        return Reply(items, text=_how_to_choose(conversation, "mode", "--mode"))
    if name not in MODES:
        raise CommandError(f"The mode must be one of: {', '.join(MODES)}.")
    await conversation.set_mode(name)
    text = f"Your next turn runs in {name} mode."
    if conversation.state.busy:
        text += " The running turn keeps its mode; /stop ends it."
    return Reply(text=text)


async def _effort(conversation: Conversation, name: str) -> Reply:
    if not name:
        current = conversation.state.effort or "default"
        items = [_list_item(effort, effort == current) for effort in EFFORT_CHOICES]
        return Reply(items, text=_how_to_choose(conversation, "effort", "--effort"))
    if name not in EFFORT_CHOICES:
        raise CommandError(f"The effort must be one of: {', '.join(EFFORT_CHOICES)}.")
    await conversation.set_effort("" if name == "default" else name)
    return Reply(text=f"From your next turn, the model's effort is {name}.")


async def _cd(conversation: Conversation, path: str) -> Reply:
    current = conversation.state.folder
    try:
        folder = (current / Path(path).expanduser()).resolve()
        exists = folder.is_dir()
    except (OSError, RuntimeError, ValueError):
        exists = False
    if not exists:
        raise CommandError(f"There is no folder {one_line(path or str(current), 300)}.")
    if path:
        await conversation.set_folder(folder)
    return Reply(text=f"This conversation works in {folder}.")


async def _compact(conversation: Conversation, _: str) -> Reply:
    conversation.idle_session()
    summary = await conversation.compact()
    return Reply(text="The agent goes on from this summary:", markdown=summary)


async def _goal(conversation: Conversation, _: str) -> Reply:
    raise CommandError("Say what the goal is: /goal the tests pass")


async def _stop(conversation: Conversation, _: str) -> Reply:
    if not conversation.state.busy:
        is_owner = conversation.client.is_owner
        return Reply(text="No turn is running." if is_owner else "No turn of yours is running.")
    await conversation.cancel()
    return Reply()  # The cancelled turn says so itself.


async def _respond_to(conversation: Conversation, choice: str) -> Reply:
    return await conversation.respond_to(choice)


async def _exit(conversation: Conversation, _: str) -> Reply:
    await conversation.exit()
    return Reply()


def _list_item(text: str, is_current: bool) -> str:
    marker = "▸" if is_current else "·"
    return f"{marker} {one_line(text, 200)}"


def _how_to_choose(conversation: Conversation, name: str, script_option: str) -> str:
    command = COMMANDS[name]
    if conversation.place == "script":
        how = script_option
    else:
        how = f"/{command.name_in(conversation.place)}"
    return f"{how} {command.argument.strip('[]')} chooses one."


BUILT_IN = (
    Command("help", _help, "Show the commands", for_guests=True),
    Command("clear", _clear, "Start a new session", chat_name="new", for_guests=True),
    Command("resume", _resume, "List the sessions, or go on with one", "[ID]", "sessions"),
    Command("rename", _rename, "Give this session a title", "TITLE"),
    Command("model", _model, "List the models, or change to one", "[NAME]", chat_name="models"),
    Command("mode", _mode, "Show or change what runs without asking", "[MODE]", choices=MODES),
    Command(
        "effort",
        _effort,
        "Show or change how hard the model thinks",
        "[LEVEL]",
        choices=EFFORT_CHOICES,
        yields_to_skill=True,
    ),
    Command("cd", _cd, "Show or change the working folder", "[PATH]"),
    Command("usage", care.usage, "Show tokens and cost", for_guests=True),
    Command("compact", _compact, "Summarise the history now"),
    Command(
        "undo",
        changes.undo,
        "Put back the files that the last turn changed",
        "[--force]",
        choices=tuple(changes.UNDO_OPTIONS),
    ),
    Command(
        "redo",
        changes.redo,
        "Take back the last undo",
        "[--force]",
        choices=tuple(changes.UNDO_OPTIONS),
    ),
    Command(
        "rewind",
        changes.rewind,
        "Go back to before an earlier message",
        "[TURN]",
        yields_to_skill=True,
    ),
    Command(
        "diff",
        changes.diff,
        "Show what the last turn, or the session, changed",
        "[session]",
        choices=("turn", "session"),
        yields_to_skill=True,
    ),
    Command(
        "review",
        prompts.review,
        "Have the uncommitted changes reviewed",
        "[WHAT]",
        starts_turn=True,
        yields_to_skill=True,
    ),
    Command(
        "init",
        prompts.init,
        "Have an AGENTS.md written for this project",
        "[TEXT]",
        starts_turn=True,
        yields_to_skill=True,
    ),
    Command(
        "plan",
        prompts.plan,
        "Have a plan made, to approve, edit or discard",
        "[TEXT]",
        starts_turn=True,
        yields_to_skill=True,
    ),
    Command(
        "execute",
        prompts.execute,
        "Carry out the plan",
        "[TEXT]",
        starts_turn=True,
        yields_to_skill=True,
    ),
    Command("goal", _goal, "Keep the agent working until this is met", "TEXT"),
    Command("stop", _stop, "Cancel the running turn and those that wait", for_guests=True),
    Command("doctor", care.doctor, "Check the whole set-up"),
    Command(
        "onboard",
        care.onboard,
        "Have the agent help you set it up",
        "[TOPIC]",
        starts_turn=True,
        yields_to_skill=True,
    ),
    Command("profiles", care.profiles, "List the profiles, or make one", "[NAME]"),
    Command(
        "mission-control",
        care.mission_control,
        "Show what waits, what is due and what it cost",
        chat_name="mission_control",  # Telegram's menu takes no hyphen.
    ),
    Command("evolve", care.evolve, "Update crabtalk"),
    Command("restart", care.restart, "Restart the daemon"),
    Command(
        "respond_to",
        _respond_to,
        "Choose when to answer in groups",
        "[all|mention|dm_only]",
        only_in="chat",
    ),
    Command("exit", _exit, "Leave; a running turn goes on", only_in="terminal"),
)
COMMANDS = {
    name: command for command in BUILT_IN for name in (command.name, command.name_in("chat"))
}
"""The built-in commands by each of their names."""
