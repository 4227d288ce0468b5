"""Put into a skill's text the output of its `!` commands, and the files that it names with `@`.

Both are tool calls, which pass the permissions and the sandbox, so a project's need no trust.
"""

import os
import re
import shlex
from collections.abc import Mapping

from crabtalk.plugins.skills.arguments import filled_in
from crabtalk.plugins.skills.file import SkillFile
from crabtalk.sdk import ToolContext

MAX_CALLS = 20
COMMAND = re.compile(
    r"(?<!\S)!`(?P<inline>[^`\n]+)`|^```![ \t]*\n(?P<block>.+?)\n```[ \t]*$", re.M | re.S
)
CODE = re.compile(r"^```.*?^```|`[^`\n]+`", re.M | re.S)
MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]+)"|(\S+))')
QUOTED_OR_ESCAPED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?P<open>['"])""", re.S)
TOO_MANY = f"[Only the first {MAX_CALLS} commands and files are put in. See to the rest yourself.]"


async def expanded_body(
    skill: SkillFile, arguments: str, variables: Mapping[str, str], context: ToolContext, room: int
) -> tuple[str, bool]:
    """Also says whether it was cut. Nothing in an argument or an output is taken for a command."""
    pieces = _pieces(skill, arguments, variables)
    parts, files, results = [], [], dict[str, str]()
    is_cut = is_over_limit = False
    for text, is_command in pieces:
        if len(text) > room:
            parts.append("" if is_command else text[:room])
            is_cut = True
            break
        room -= len(text)
        if not is_command:
            parts.append(text)
            files += _mentioned_files(text, context)
        elif text in results or len(results) < MAX_CALLS:
            if text not in results:
                results[text] = await context.quote_tool("bash", {"command": text})
            parts.append(results[text])
        else:
            parts.append(f"`{text}`")
            is_over_limit = True
    files, calls_left = list(dict.fromkeys(files)), MAX_CALLS - len(results)
    for path in files[:calls_left]:
        parts.append(f"\n\n{await context.quote_tool('read', {'path': path})}")
    if is_over_limit or len(files) > calls_left:
        parts.append(f"\n\n{TOO_MANY}")
    return "".join(parts), is_cut


def _pieces(
    skill: SkillFile, arguments: str, variables: Mapping[str, str]
) -> list[tuple[str, bool]]:
    """The body with its placeholders filled, in parts. Each says whether it is a command."""
    pieces, position = [], 0
    for match in COMMAND.finditer(skill.body):
        before, command = skill.body[position : match.start()], match["inline"] or match["block"]
        pieces.append((filled_in(before, skill, arguments, variables), False))
        pieces.append((filled_in(command, skill, arguments, variables, _for_shell), True))
        position = match.end()
    return [*pieces, (filled_in(skill.body[position:], skill, arguments, variables), False)]


def _for_shell(value: str, before: str, is_several: bool) -> str:
    """So that the shell takes it as text, inside whichever quotes are open."""
    opened = (match["open"] for match in QUOTED_OR_ESCAPED.finditer(before) if match["open"])
    quote = next(opened, "")
    if quote == '"':
        return re.sub(r'["$`\\]', r"\\\g<0>", value)
    if quote == "'":
        return value.replace("'", "'\\''")
    return shlex.join(value.split()) if is_several else shlex.quote(value)


def _mentioned_files(text: str, context: ToolContext) -> list[str]:
    """Only those that exist, since `@` also begins the names of people and of packages."""
    found = []
    for quoted, bare in MENTION.findall(CODE.sub("", text)):
        names = [quoted] if quoted else [bare, bare.rstrip(".,;:!?)")]
        existing = (n for n in names if os.path.isfile(context.cwd / os.path.expanduser(n)))  # noqa: PTH111, PTH113
        found += list(existing)[:1]
    return found
