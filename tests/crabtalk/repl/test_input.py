from types import SimpleNamespace

import pytest
from prompt_toolkit.document import Document

from crabtalk.client.commands import COMMANDS
from crabtalk.client.conversation import CommandError
from crabtalk.config import history
from crabtalk.repl.commands import CommandCompleter, command_in
from crabtalk.repl.shell import shell_command_in


@pytest.mark.parametrize(
    "line", ["hello", "/etc/hosts is wrong", "/tmp is full", "/a.txt", " /help", "![a](b.png)"]
)
def test_messages_are_not_commands(line):
    assert command_in(line) is None
    assert shell_command_in(line) is None


def test_a_command_comes_with_its_argument():
    assert command_in("/model  other ") == (COMMANDS["model"], "other")
    assert shell_command_in("! ls /") == "ls /"


@pytest.mark.parametrize(
    "line, advice",
    [
        ("/claer", "Did you mean /clear?"),
        ("/res", "Did you mean /resume?"),
        ("/zzzzz", "/help lists them"),
        ("/clear the cache", "takes nothing after it"),
    ],
)
def test_a_wrong_command_gets_advice(line, advice):
    with pytest.raises(CommandError, match=advice):
        command_in(line)


@pytest.mark.parametrize(
    "typed, offered",
    [
        ("/mo", ["/model", "/mode"]),
        ("/ne", ["/new"]),
        ("/res", ["/resume", "/restart"]),
        ("/model son", ["claude-sonnet"]),
        ("/mode as", ["ask", "dont-ask", "bypass"]),
        ("/etc/", []),
        ("say /mo", []),
    ],
)
def test_completion(typed, offered):
    completer = CommandCompleter(SimpleNamespace(models=["claude-sonnet", "gpt"]))
    assert [c.text for c in completer.get_completions(Document(typed), None)] == offered


def test_history_gives_back_what_was_typed_and_is_private(tmp_path):
    path, entries = tmp_path / "history", ["plain", "two\nlines\r", '"quoted"', "a\\nb", "é\u2028"]
    path.write_bytes(b"older \xff\n")
    path.chmod(0o644)
    for entry in entries:
        history.append(path, entry)
    assert history.load(path) == ["older \ufffd", *entries]
    assert path.stat().st_mode & 0o777 == 0o600


def test_history_is_bounded(tmp_path):
    path = tmp_path / "history"
    for number in range(1200):
        history.append(path, f"{number} " + "x" * 4000)
    history.append(path, "y" * (history.MAX_ENTRY_BYTES + 1))
    assert path.stat().st_size <= history.MAX_BYTES
    assert path.stat().st_mode & 0o777 == 0o600
    assert history.load(path)[-1].startswith("1199 ")
