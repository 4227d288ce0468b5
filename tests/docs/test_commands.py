"""The command reference is current, and the manual's command lines are real ones."""

import re
import runpy
import shlex

import click
import pytest

from crabllm.cli import main as crabllm
from crabllm.cli.ctl import main as crabctl
from crabtalk.cli import ALIASES
from crabtalk.cli import main as crabtalk
from tests.docs.manual import PAGES, ROOT, blocks, inlines, page_named

PROGRAMS = {"crabtalk": crabtalk, "crabllm": crabllm, "crabctl": crabctl}
REFERENCE = page_named("commands.md")


def every_command(context):
    yield context
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            yield from every_command(click.Context(group.get_command(context, name), context, name))


def test_the_reference_is_current():
    page = runpy.run_path(str(ROOT / "scripts" / "write-commands"))["page"]()
    assert REFERENCE.read_text() == page, "run scripts/generate"


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_reference_explains_every_command_and_option(program):
    section = REFERENCE.read_text().split(f"\n## `{program}`\n")[1].split("\n## ")[0]
    words = set(re.findall(r"[\w-]+", section))
    for context in every_command(click.Context(PROGRAMS[program], info_name=program)):
        assert context.command.help and context.info_name in words, context.command_path
        for option in context.command.params:
            if isinstance(option, click.Option):
                assert option.help, f"{context.command_path} {option.opts[0]} has no help"
                assert words.issuperset(option.opts + option.secondary_opts)


def invocations(script):
    """The words of each of our commands in some shell text, from the program's name on."""
    for line in script.replace("\\\n", " ").splitlines():
        if not re.search(r"(crabtalk|crabllm|crabctl|scripts/run)\b", line):
            continue
        line = re.sub(r"^\$ |^docker compose exec \w+ |^(\w+=\S+ )+", "", line)
        yield from (
            words for inner in re.findall(r"\$\((.*?)\)", line) for words in invocations(inner)
        )
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        commands = [[]]
        for word in lexer:
            if set(word) <= set(lexer.punctuation_chars):
                commands.append([])
            else:
                commands[-1].append("crabtalk" if word == "scripts/run" else word)
        yield from (words for words in commands if words and words[0] in PROGRAMS)


def subcommand(context, name):
    """Not `get_command` alone: to crabtalk, any other name is an outside program."""
    name = ALIASES.get(name, name)
    if name not in context.command.list_commands(context):
        raise click.UsageError(f"{context.command_path} has no command {name!r}")
    return context.command.get_command(context, name)


def parse(command, words, parent=None):
    """As click does before it runs anything."""
    name, *arguments = words
    rest = []
    if isinstance(command, click.Group):
        rest = command.make_parser(click.Context(command)).parse_args(list(arguments))[1]
    with command.make_context(name, arguments, parent) as context:
        if rest:
            parse(subcommand(context, rest[0]), rest, context)


LINES = [
    pytest.param(words, id=f"{block}-{index}")
    for block in blocks("sh", "bash", "shell", "console")
    for index, words in enumerate(invocations(block.text))
]


@pytest.mark.parametrize("words", LINES)
def test_a_command_line_parses(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for word in words:
        if re.fullmatch(r"[\w-]+\.[a-z]+", word):
            (tmp_path / word).write_text("{}")
    if not {"--help", "--version"} & set(words):
        parse(PROGRAMS[words[0]], words)


@pytest.mark.parametrize(
    "line",
    [
        "crabtalk sesions list",
        "crabtalk sessions list --newest",
        "cat log | crabtalk run --format yaml",
        'eval "$(crabllm completion tcsh)"',
        "TOKEN=x crabctl keys create  # no name",
    ],
)
def test_a_wrong_command_line_does_not(line):
    (words,) = invocations(line)
    with pytest.raises(click.UsageError):
        parse(PROGRAMS[words[0]], words)


def test_commands_named_in_running_text_exist():
    """These may be fragments, so only the names of commands and options are checked."""
    mentions = [
        (page, token.content.split())
        for page in PAGES
        if page.name != "moving.md"  # It names the originals' commands too.
        for token in inlines(page)
        if token.type == "code_inline" and token.content.partition(" ")[0] in PROGRAMS
    ]
    assert mentions and LINES
    for page, (program, *words) in mentions:
        context = click.Context(PROGRAMS[program], info_name=program)
        while words and isinstance(context.command, click.Group) and words[0].isalpha():
            if not (name := words.pop(0)).islower():
                words = []  # A placeholder.
            else:
                context = click.Context(subcommand(context, name), context, name)
        known = {"--help", *(name for p in context.command.params for name in p.opts)}
        used = set(re.findall(r"(?<![\w-])--[a-z-]+", " ".join(words)))
        assert used <= known, f"{page.name}: {context.command_path} has no {used - known}"
