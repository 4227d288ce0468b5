"""Find the commands in a piece of shell text."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import PurePath

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

GLUE = {"program", "list", "pipeline", "subshell", "redirected_statement", "comment"}
LITERAL = {"command_name", "word", "number", "raw_string", "string", "string_content"}
HARMLESS_REDIRECT = re.compile(rb"2>&1|>&2|(2?>|<) */dev/null")
WILDCARD = re.compile(rb"""[^'"\\$*?[]*[*?[][^'"\\$]*""")
# Programs that run their arguments as a command, and those that run them as a script.
WRAPPERS = {
    *("env", "sudo", "doas", "xargs", "nohup", "nice", "ionice", "time", "timeout", "command"),
    *("exec", "builtin", "setsid", "stdbuf", "chroot", "flock", "find", "parallel", "busybox"),
}
SHELLS = {"sh", "bash", "zsh", "dash", "ksh", "fish", "eval", "su", "watch", "trap", "env", "flock"}
MAX_NESTING = 6


@dataclass(frozen=True)
class Script:
    """What a piece of shell text runs, and which files it names."""

    commands: list[list[str]]
    plain: bool
    """Whether these commands, with exactly these words, are all that it does."""
    files: list[str]
    """The targets of its redirections."""
    wildcards: list[str]
    """Its words that the shell will match against files' names."""


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


@lru_cache(maxsize=64)
def parse_script(text: str) -> Script:
    # The grammar takes these for spaces where bash does not.
    plain = not any(odd in text for odd in ("\r", "\f", "\v", "\\\n"))
    root = _parser().parse(text.replace("\\\n", "").encode()).root_node
    files: list[str] = []
    wildcards: list[str] = []
    commands, waiting = [], [root]
    while waiting:
        node = waiting.pop()
        if node.type == "file_redirect":
            if HARMLESS_REDIRECT.fullmatch(node.text or b""):
                continue
            files += map(_unquoted, node.children_by_field_name("destination"))
        if node.type in ("word", "concatenation") and WILDCARD.fullmatch(node.text or b""):
            wildcards.append(_unquoted(node))
        if node.type == "command":
            words = [node.child_by_field_name("name"), *node.children_by_field_name("argument")]
            commands.append([_unquoted(word) for word in words if word])
        elif node.type not in GLUE | LITERAL | {"concatenation"}:
            plain = False
        waiting += node.named_children
    return Script(commands, plain and not root.has_error, files, wildcards)


def possible_commands(text: str, depth: int = 0) -> Iterator[list[str]]:
    """Every command that it might run. After a wrapper, any word may be where one starts."""
    for words in filter(None, parse_script(text).commands):
        yield words
        for start in range(min(len(words), 64) if PurePath(words[0]).name in WRAPPERS else 1):
            name, arguments = PurePath(words[start]).name, words[start + 1 :]
            yield [name, *arguments]
            if name in SHELLS and depth < MAX_NESTING:
                scripts = [" ".join(arguments)] if name in ("eval", "watch") else []
                for inner in scripts or [a for a in arguments if name != "env" or " " in a]:
                    yield from possible_commands(inner, depth + 1)


def certain_commands(text: str, depth: int = 0) -> list[list[str]] | None:
    """Exactly the commands that it runs, wrappers and what they wrap. None if that is not clear."""
    script, found = parse_script(text), []
    if not script.plain or not all(script.commands) or not script.commands or depth > MAX_NESTING:
        return None
    for words in script.commands:
        while words:
            found.append(words)
            inner = _wrapped(words)
            if inner is None:
                return None
            if isinstance(inner, str):
                nested = certain_commands(inner, depth + 1)
                if nested is None:
                    return None
                found += nested
            words = inner if isinstance(inner, list) else []
    return found


def _wrapped(words: list[str]) -> list[str] | str | None:
    """The command or script that a wrapper runs. None if it has options: they are unclear."""
    name, rest = PurePath(words[0]).name, words[1:]
    if name == "find":
        return None if {"-exec", "-execdir", "-ok", "-okdir"} & set(rest) else []
    if name in WRAPPERS - {"flock", "chroot", "parallel"}:
        rest = rest[1:] if name == "timeout" and rest[:1] and rest[0][:1].isdigit() else rest
        return None if rest and (rest[0].startswith("-") or "=" in rest[0]) else rest
    if name in SHELLS | WRAPPERS:
        if len(rest) == 2 and rest[0] == "-c":
            return rest[1]
        is_file = name.endswith("sh") and rest and not rest[0].startswith(("-", "+", "/dev/"))
        return [] if is_file else None
    return []


def _unquoted(node: Node) -> str:
    text = (node.text or b"").decode()
    try:
        return " ".join(shlex.split(text.removeprefix("$") if text.startswith("$'") else text))
    except ValueError:
        return text
