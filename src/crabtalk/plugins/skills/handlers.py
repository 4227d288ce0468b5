"""Requests about skills."""

import asyncio
from pathlib import Path

from crabtalk.config.text import utf8
from crabtalk.plugins.skills import SkillsPlugin
from crabtalk.plugins.skills.library import SkillLocation
from crabtalk.protocol import pb
from crabtalk.sessions.submission import working_folder

KINDS = {"local": pb.LOCAL, "project": pb.LOCAL, "package": pb.PACKAGE, "external": pb.EXTERNAL}
NOT_GRANTED = "allowed-tools has no effect in a project's skill."


async def list_skills(plugin: SkillsPlugin, request: pb.ListSkillsMsg) -> pb.SkillList:
    cwd = Path(working_folder(request.cwd)) if request.cwd else None
    catalog = await asyncio.to_thread(plugin.library.catalog, cwd)
    reply = pb.SkillList()
    for _, skill in sorted(catalog.skills.items()):
        info = _info(skill.path, skill.location)
        file = skill.file
        info.name = file.name
        info.description = f"{file.argument_hint} {file.description}".lstrip()
        info.enabled = plugin.library.is_enabled(skill)
        info.only_for_model = not file.for_person
        info.allowed_tools[:] = file.rules
        ignored = bool(file.rules) and skill.location.kind == "project"
        info.warnings[:] = [*file.warnings, *([NOT_GRANTED] if ignored else [])]
        info.warnings.extend(plugin.missing_connections(skill))
        reply.skills.append(info)
    for path, location, problem in catalog.problems:
        reply.unloaded.append(_info(path, location))
        reply.unloaded[-1].warnings.append(utf8(problem))
    return reply


def _info(path: Path, location: SkillLocation) -> pb.SkillInfo:
    return pb.SkillInfo(
        name=utf8(path.parent.name),
        path=utf8(str(path)),
        source=location.source,
        source_kind=KINDS[location.kind],
    )
