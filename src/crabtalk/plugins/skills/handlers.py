"""Requests about skills."""

import asyncio
from pathlib import Path

from crabtalk.config.text import utf8
from crabtalk.plugins.skills import SkillsPlugin
from crabtalk.plugins.skills.library import Place
from crabtalk.protocol import pb
from crabtalk.sessions.submission import working_folder

KINDS = {"local": pb.LOCAL, "project": pb.LOCAL, "package": pb.PACKAGE, "external": pb.EXTERNAL}
NOT_GRANTED = "allowed-tools has no effect in a project's skill."


async def list_skills(plugin: SkillsPlugin, request: pb.ListSkillsMsg) -> pb.SkillList:
    cwd = Path(working_folder(request.cwd)) if request.cwd else None
    shelf, reply = await asyncio.to_thread(plugin.library.shelf, cwd), pb.SkillList()
    for _, skill in sorted(shelf.skills.items()):
        info, file = _info(skill.path, skill.place), skill.file
        info.name, info.description = file.name, file.description
        info.enabled = plugin.library.is_enabled(skill)
        info.allowed_tools[:] = file.rules
        ignored = bool(file.rules) and skill.place.kind == "project"
        info.warnings[:] = [*file.warnings, *([NOT_GRANTED] if ignored else [])]
        reply.skills.append(info)
    for path, place, problem in shelf.problems:
        reply.unloaded.append(_info(path, place))
        reply.unloaded[-1].warnings.append(utf8(problem))
    return reply


def _info(path: Path, place: Place) -> pb.SkillInfo:
    return pb.SkillInfo(
        name=utf8(path.parent.name),
        path=utf8(str(path)),
        source=place.source,
        source_kind=KINDS[place.kind],
    )
