"""Skills: instructions that stay out of the prompt until the user or the model asks for one."""

import asyncio
import os
import re
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta

from crabllm.config.checking import nearest
from crabtalk.agent.feature import CannotStart, Feature
from crabtalk.agent.principal import Audience
from crabtalk.agent.tool import Arguments, Grant, Tool, ToolError, Turn
from crabtalk.config.slash import SLASH, command_for, meant
from crabtalk.context.prompt import SMALL_WINDOW
from crabtalk.features.skills.file import MAX_DESCRIPTION
from crabtalk.features.skills.library import Library, Skill, listed, search

INDEX_BYTES, SMALL_INDEX_BYTES = 2000, 600
MAX_FOUND, MAX_SUGGESTED = 8, 3
HEADING = "Skills. When one fits the task, load it with the skill tool first:"
OWN_FOLDER = re.compile(r"\{baseDir\}|\$\{CLAUDE_SKILL_DIR\}")


class LoadSkill(Arguments, frozen=True):
    """Load a skill's instructions. Words that are no skill's name search the skills."""

    name: Annotated[str, Meta(min_length=1, max_length=1000)]


def features(library: Library) -> tuple[Feature, Feature]:
    """One for the model's own use of skills, and one for `/name`."""

    async def skill(call: LoadSkill, turn: Turn) -> str:
        skills = await asyncio.to_thread(library.usable, turn.audience)
        if found := skills.get(command_for(call.name)):
            return _loaded(found, turn, "", asked_for=False)
        skills = listed(skills, turn.audience)
        close = [skills[command] for command in [meant(call.name, skills)] if command]
        hits = [*close, *search(list(skills.values()), call.name, MAX_FOUND)]
        if not hits:
            names = ", ".join(list(skills)[:100]) or "none"
            raise ToolError(f"No skill matches {call.name[:80]!r}. There are: {names}.")
        return "\n".join(["No skill has that name. These match:", *dict.fromkeys(map(_line, hits))])

    def index(audience: Audience) -> str:
        lines, rest = _index(listed(library.usable(audience), audience), audience.window)
        return "\n".join(filter(None, [HEADING, *lines, rest])) if lines or rest else ""

    async def context(turn: Turn) -> str:
        skills = await asyncio.to_thread(library.usable, turn.audience)
        if invoked := _invoked(skills, turn):
            return invoked
        skills = listed(skills, turn.audience)
        # The head is frozen, and may have room for only some: what it lacks is named here.
        lines, _ = _index(skills, turn.audience.window)
        if turn.audience.window > SMALL_WINDOW:
            lines += map(_line, search(list(skills.values()), turn.text, MAX_SUGGESTED))
        unheard = [line for line in dict.fromkeys(lines) if not turn.in_context(line)]
        return "\n".join(["More skills:", *unheard]) if unheard else ""

    choosing = Feature(
        tools=[Tool("skill", LoadSkill, skill, overlaps=True, basic=True)],
        offered=lambda audience: audience.window > SMALL_WINDOW or bool(library.usable(audience)),
        standing=index,
    )
    return choosing, Feature(context=context, readable=library.folders)


def _line(skill: Skill) -> str:
    return f"- {skill.file.command}: {skill.file.description[:MAX_DESCRIPTION]}"


def _index(skills: Mapping[str, Skill], window: int) -> tuple[list[str], str]:
    """Whole lines while they fit, and a last one for the rest."""
    room = INDEX_BYTES if window > SMALL_WINDOW else SMALL_INDEX_BYTES
    lines = list(map(_line, skills.values()))
    if len("\n".join(lines).encode()) <= room:
        return lines, ""
    shown = _fitting(lines, room * 2 // 3)
    others = list(skills)[len(shown) :]
    names = _fitting(others, room - len("\n".join(shown).encode()))
    named = ", ".join([*names, *["..."] * (len(names) < len(others))])
    return shown, f"{len(others)} more, which skill finds by keyword: {named}"


def _fitting(texts: list[str], room: int) -> list[str]:
    for count, text in enumerate(texts):
        if (room := room - len(text.encode()) - 2) < 0:
            return texts[:count]
    return texts


def _invoked(skills: Mapping[str, Skill], turn: Turn) -> str:
    match = SLASH.fullmatch(turn.text.strip())
    if not match or not (typed := command_for(match[1][:200])):
        return ""
    exact, via = typed in skills, turn.principal.via
    if not exact and os.path.lexists(f"/{match[1]}"):
        return ""
    if not exact and via == "job":  # Nobody would see a wrong guess.
        raise CannotStart(
            f"There is no skill {typed!r} that the agent {turn.audience.agent} may use. "
            f"{nearest(typed, list(skills)) if skills else '`crabtalk skills list` shows them.'}"
        )
    if not (command := meant(typed, skills)):
        return ""
    if not exact:
        turn.tell(f"Using the skill /{command}.")
    text = _loaded(skills[command], turn, match[2] or "", asked_for=exact and via != "subagent")
    return f"The message calls for this skill. Follow it.\n{text}"


def _loaded(skill: Skill, turn: Turn, arguments: str, asked_for: bool) -> str:
    if skill.file.rules and skill.place.kind != "project":
        turn.grant(Grant(skill.path, skill.file.rules, asked_for))
    folder, room = skill.path.parent.resolve(), turn.result_limit - 700
    body = OWN_FOLDER.sub(lambda _: str(folder), skill.file.body)
    if 0 < len(arguments) <= 2000:
        body = body.replace("$ARGUMENTS", arguments)
    if len(body) > room:
        body = f"{body[:room]}\n[Cut. Read the rest in {folder / skill.path.name} ]"
    return f"Skill {skill.file.command}. The paths in it start at {folder}\n\n{body}"
