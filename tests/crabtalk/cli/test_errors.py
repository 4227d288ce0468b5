import click
import pytest
from click.testing import CliRunner

from crabtalk.cli.common import CliError, warn
from tests.fakes.provider import use

ESCAPES = "a\x1b]0;TITLE\x07\x1b[2Jb"


async def test_undos_refusal_shows_the_escapes_in_a_files_name_as_text(rig, fake):
    fake.script(use("write", path=ESCAPES, content="1"), "ok")
    await rig.send()
    (rig.work / ESCAPES).write_text("edited since")
    errors = rig.cli("undo").stderr
    assert "TITLE" in errors
    assert not {"\x1b", "\x07"} & set(errors)


@pytest.mark.parametrize("command", [("run", "--file", ESCAPES, "go"), ("undo", ESCAPES)])
def test_a_usage_error_shows_escapes_as_text(rig, command):
    errors = rig.cli(*command).stderr
    assert "TITLE" in errors
    assert not {"\x1b", "\x07"} & set(errors)


def test_warnings_and_failures_show_escapes_as_text():
    @click.command()
    def command():
        warn([ESCAPES])
        raise CliError(ESCAPES)

    shown = r"a\x1b]0;TITLE\x07\x1b[2Jb"
    assert CliRunner().invoke(command, color=True).stderr == f"Warning: {shown}\nError: {shown}\n"
