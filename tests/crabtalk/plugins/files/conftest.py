import pytest

from crabtalk.plugins.files import ripgrep


@pytest.fixture(params=[pytest.param("ripgrep", marks=pytest.mark.outside), "built in"])
def engine(request, monkeypatch):
    """A search must give the same with ripgrep and without."""
    if request.param == "built in":
        monkeypatch.setattr(ripgrep, "system_program", lambda name: None)
    elif not ripgrep.system_program("rg"):
        pytest.skip("needs ripgrep")
    return request.param
