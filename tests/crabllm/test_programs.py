"""Programs are never found where an agent could have put them."""

import os

import pytest

from crabllm import programs


def program(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o755)
    return path


@pytest.mark.parametrize(
    "entry", ["project/bin", "other/.venv/bin", "other/node_modules/.bin", "link", "project/out"]
)
def test_a_projects_folder_is_passed_over(tmp_path, monkeypatch, entry):
    monkeypatch.setattr(programs, "_avoided", set())
    programs.avoid([tmp_path / "project"])
    for folder in ("project/bin", "other/.venv/bin", "other/node_modules/.bin", "downloads"):
        program(tmp_path / folder / "ffmpeg")
    (tmp_path / "other/.venv/pyvenv.cfg").touch()
    (tmp_path / "link").symlink_to("project/bin")
    (tmp_path / "project/out").symlink_to("../downloads")
    real = program(tmp_path / "system/ffmpeg")
    environ = {"PATH": f"{tmp_path / entry}:.::{real.parent}"}
    assert programs.find_program("ffmpeg", environ) == str(real)
    assert programs.search_path(environ) == str(real.parent)


def test_a_program_that_links_into_a_project_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "_avoided", {tmp_path / "project"})
    (tmp_path / "rg").symlink_to(program(tmp_path / "project/rg"))
    assert programs.find_program("rg", {"PATH": str(tmp_path)}) is None
    assert programs.search_path({"PATH": "."}) == os.devnull


def test_no_code_is_loaded_from_a_project_through_a_variable(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "_avoided", {tmp_path})
    given = {"PATH": "/usr/bin", "PYTHONPATH": f"{tmp_path}/src:.:/opt/lib", "DATA": str(tmp_path)}
    safe = programs.safe_environ(given | {"VIRTUAL_ENV": f"{tmp_path}/.venv"})
    assert safe == given | {"PYTHONPATH": "/opt/lib"}
