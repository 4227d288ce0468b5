"""A `SKILL.md`, read as its author meant it even where that is not valid YAML."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from crabtalk.config.names import RULE
from crabtalk.config.slash import command_for
from crabtalk.config.text import Unreadable, read_text
from crabtalk.index.words import indexed

MAX_NAME_CHARACTERS = 64
MAX_DESCRIPTION_CHARACTERS = 1024
MAX_FRONT_MATTER_CHARACTERS = 32_000
PARTS = re.compile(r"\s*-{3,}[^\S\n]*\n(.*?)^(?:-{3,}|\.{3})[^\S\n]*$(.*)", re.DOTALL | re.M)
FIELD = re.compile(r"([^\W\d][\w-]*)[^\S\n]*:(.*)")
INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\ufeff\ud800-\udfff]")
BLOCK_MARK = re.compile(r"""\A\s*(["']?)[|>][+-]?\1[^\S\n]*\n""")
TOOL = re.compile(r"[^\s,()\[\]'\"]+(?:\((?:[^()]|\([^()]*\))*\))?")
# The names that other agents have for our tools.
TOOL_ALIASES = {
    "webfetch": "web_fetch",
    "websearch": "web_search",
    "read_file": "read",
    "write_file": "write",
    "edit_file": "edit",
    "multiedit": "edit",
    "search_files": "grep",
    "shell": "bash",
}


@dataclass(frozen=True)
class SkillFile:
    """A parsed `SKILL.md`."""

    name: str
    description: str
    body: str
    rules: tuple[str, ...]
    """`allowed-tools`, as permission rules."""
    warnings: tuple[str, ...]

    @cached_property
    def command(self) -> str:
        return command_for(self.name)

    @cached_property
    def stems(self) -> Counter[str]:
        words = indexed(f"{self.name} {self.name} {self.description}").split()
        return Counter(map(stem, words))


def stem(word: str) -> str:
    return re.sub(r"(?<=...)(ing|ed|es|e|s)$", "", word)[:7]


def read_skill(path: Path) -> SkillFile:
    """Raises `Unreadable`."""
    parts = PARTS.match(INVISIBLE.sub("", read_text(path)))
    if not parts:
        raise Unreadable("it must start with `name:` and `description:` between two lines of ---.")
    if len(parts[1]) > MAX_FRONT_MATTER_CHARACTERS:
        raise Unreadable("its front matter is over 32,000 characters. Is the second --- missing?")
    fields, warnings = _fields(parts[1])
    name = _text(fields.get("name", "")) or INVISIBLE.sub("", path.parent.name)
    description = _text(fields.get("description", ""))
    if not description:
        raise Unreadable("it has no `description:`. Add one that says when to use the skill.")
    if not command_for(name) or len(name) > 200:
        raise Unreadable("its `name:` must have letters or digits, and at most 200 characters.")
    if not re.fullmatch(rf"[a-z0-9-]{{1,{MAX_NAME_CHARACTERS}}}", name):
        warnings.append(
            f"A name should be 1 to {MAX_NAME_CHARACTERS} lower-case letters, digits and hyphens."
        )
    elif name != path.parent.name:
        warnings.append("Its name differs from its folder's.")
    if len(description) > MAX_DESCRIPTION_CHARACTERS:
        warnings.append(
            f"Only {MAX_DESCRIPTION_CHARACTERS} characters of its description reach the prompt."
        )
    rules = list(map(_rule, _tools(fields.get("allowed-tools", ""))))
    warnings += [f"{r[:80]!r} in allowed-tools is no rule." for r in rules if not RULE.fullmatch(r)]
    valid = tuple(filter(RULE.fullmatch, rules))
    return SkillFile(name, description, parts[2].strip(), valid, tuple(warnings))


def _fields(front: str) -> tuple[dict[str, Any], list[str]]:
    """Each key is read by itself, so that a slip in one costs no other."""
    lines = [line for line in front.split("\n") if not line.startswith("#")]
    margin = next((len(line) - len(line.lstrip()) for line in lines if line.strip()), 0)
    written: dict[str, str] = {}
    key = ""
    warnings = []
    for line in lines:
        if field := FIELD.fullmatch(line[margin:] if line[:margin].isspace() else line):
            key = field[1].lower().replace("_", "-")
            if key in written:
                warnings.append(f"`{key}` is given twice; the last one counts.")
            written[key] = field[2].lstrip()
        elif key:
            written[key] += f"\n{line}"
    wanted = ("name", "description", "allowed-tools")
    return {key: _value(key, written[key]) for key in wanted if key in written}, warnings


def _value(key: str, written: str) -> Any:
    import yaml

    # To YAML, all after the # in `Fixes issue #12` is a comment.
    prose = key == "description" and not written.lstrip().startswith(("'", '"', "|", ">"))
    if not prose:
        try:
            # The base loader makes nothing but strings, lists and tables: 2048 stays text.
            value = yaml.load(f"value: {written}", yaml.BaseLoader)["value"]
        except (yaml.YAMLError, RecursionError, ValueError):
            value = None
        if isinstance(value, str) or (key == "allowed-tools" and isinstance(value, list)):
            return value
    return BLOCK_MARK.sub("", written)


def _text(value: str) -> str:
    return " ".join(INVISIBLE.sub("", value).split())


def _tools(value: str | list[Any]) -> list[str]:
    if isinstance(value, list):
        return [_text(item) for item in value if isinstance(item, str)]
    return [tool for tool in TOOL.findall(_text(value)) if tool != "-"]


def _rule(tool: str) -> str:
    name, bracket, pattern = tool.partition("(")
    if name.startswith("mcp__"):
        name = name.removeprefix("mcp__")
        name += "" if "__" in name else "__*"
    return TOOL_ALIASES.get(name.lower(), name.lower()) + bracket + pattern
