import sys
import tempfile
from pathlib import Path

import pytest

from crabtalk.config.home import Home
from crabtalk.guard.boundary import draw
from crabtalk.guard.sandbox import plans


def test_a_dotfile_that_is_kept_elsewhere_is_hidden(tmp_path):
    (tmp_path / "keys").mkdir()
    for name, target in ((".ssh", tmp_path / "keys"), (".system", "/usr/bin")):
        (Path.home() / name).symlink_to(target)
    boundary = draw(Home(), 1, tmp_path / "work", [], {})
    assert not boundary.may_read(tmp_path / "keys" / "id")
    assert boundary.may_read(Path("/usr/bin/env"))


def test_a_link_that_the_agent_can_make_opens_nothing(tmp_path):
    for name in ("work", "far", "data"):
        (tmp_path / name).mkdir()
    (tmp_path / "work" / "out").symlink_to(tmp_path / "far")
    (Path.home() / "data").symlink_to(tmp_path / "data")
    boundary = draw(Home(), 1, tmp_path / "work", [f"{tmp_path}/work/out", "~/data"], {})
    assert not boundary.may_write(tmp_path / "far" / "f")
    assert boundary.may_write(tmp_path / "data" / "f")


def test_the_repository_of_a_hidden_checkout_stays_hidden():
    top = Path.home() / ".config"
    for name in (".git", "editor"):
        (top / name).mkdir(parents=True)
    assert not draw(Home(), 1, top / "editor", [], {}).may_read(top / ".git" / "index")


def test_a_folder_named_as_hidden_is_hidden_but_for_the_working_folder():
    papers = Path.home() / "papers"
    (papers / "work").mkdir(parents=True)
    assert not draw(Home(), 1, papers / "work", [], {}).may_read(papers / "will")
    opened = {"readable": ["~/papers"]}
    assert draw(Home(), 1, papers / "work", [], {}, **opened).may_read(papers / "will")
    assert not draw(Home(), 1, papers / "work", [], {}, hidden=["~/papers"], **opened).may_read(
        papers
    )
    for hidden in ("~/papers", "~/"):
        boundary = draw(Home(), 1, papers / "work", [], {}, hidden=[hidden])
        assert not boundary.may_read(papers / "will")
        assert boundary.may_write(papers / "work" / "f")


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_our_code_is_named_if_it_lies_in_tmp_so_that_it_shows_in_a_crowded_one(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setattr("crabtalk.guard.boundary.OWN_CODE", (Path(folder),))
        monkeypatch.setattr(plans, "MAX_SHOWN_TMP_ENTRIES", 0)
        boundary = draw(Home(), 1, Path.home() / "work", [], {})
        assert folder in plans.bubblewrap_arguments(boundary)
