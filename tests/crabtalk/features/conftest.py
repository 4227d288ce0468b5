import pytest

from crabtalk.agent.principal import Principal
from crabtalk.agent.seen import SeenFiles
from crabtalk.agent.tool import Turn


@pytest.fixture
def turn(tmp_path, tmp_path_factory):
    seen_files = SeenFiles()
    return Turn(
        session=1,
        number=1,
        principal=Principal(),
        audience=None,
        cwd=tmp_path,
        text="go",
        output_dir=tmp_path_factory.mktemp("output"),
        result_limit=30_000,
        may_read=lambda path: True,
        ask=None,
        shell=None,
        taint=set(),
        in_context=lambda text: False,
        redact=lambda text: text,
        seen_files=seen_files,
        note_seen=seen_files.add,
        caller=None,
        keep_todos=None,
        grant=None,
        tell=None,
    )
