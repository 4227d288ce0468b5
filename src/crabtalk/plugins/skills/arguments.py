"""Fill a skill's placeholders with what followed its name."""

import re
import shlex
from collections.abc import Callable, Mapping

from crabtalk.plugins.skills.file import SkillFile

MAX_ARGUMENT_CHARACTERS = 2000
PLACEHOLDER = re.compile(
    r"(?P<escape>\\)?(?:\$ARGUMENTS\[(?P<index>\d{1,3})\]|\$(?P<place>\d{1,2})(?![\w]|[.,]\d)"
    r"|\$\{(?P<variable>\w+)\}|\$(?P<name>[A-Za-z_]\w*))|\{baseDir\}"
)


def filled_in(
    text: str,
    skill: SkillFile,
    arguments: str,
    variables: Mapping[str, str],
    quote: Callable[[str, str, bool], str] | None = None,
) -> str:
    """`text` is a part of the skill's body.

    `quote` gets each value, the text before it, and whether it stands for several words.

    It is filled in one pass, so that an argument is never taken for a placeholder.

    One that has no value stays as it is, and the message that follows shows what was typed.
    """
    if len(arguments) > MAX_ARGUMENT_CHARACTERS:
        arguments = ""
    words = _words(arguments)
    named = {word.partition("=")[0]: word.partition("=")[2] for word in words if "=" in word}
    named = {name: value for name, value in named.items() if name.isupper()}
    if words:
        named |= dict.fromkeys(skill.argument_names, "")
        named |= dict(zip(skill.argument_names, words, strict=False))
        named["ARGUMENTS"] = arguments
    # Codex counts from 1, and so did Claude Code's commands before it came to count from 0.
    counts_from_zero = re.search(r"\$0|\$ARGUMENTS\[", skill.body) or skill.argument_names
    first = 1 if skill.is_command and not counts_from_zero else 0

    def value(match: re.Match[str]) -> str:
        if match[0] == "{baseDir}":
            return variables["CLAUDE_SKILL_DIR"]
        if match["escape"]:
            is_ours = match["index"] or match["place"] or match["name"] in (*named, "ARGUMENTS")
            return match[0][1:] if is_ours else match[0]
        if match["variable"]:
            return variables.get(match["variable"], match[0])
        if match["name"]:
            return named.get(match["name"], match[0])
        place = int(match["index"]) if match["index"] else int(match["place"]) - first
        return words[place] if 0 <= place < len(words) else match[0]

    def quoted(match: re.Match[str]) -> str:
        filled = value(match)
        if not quote or match["escape"] or filled == match[0]:
            return filled
        return quote(filled, text[: match.start()], match["name"] == "ARGUMENTS")

    return PLACEHOLDER.sub(quoted, text)


def _words(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments)
    except ValueError:  # An apostrophe, say.
        return arguments.split()
