import pytest

from tests.crabtalk.guard.person import Person
from tests.fakes.internet import Internet


@pytest.fixture
def internet(tmp_path_factory, monkeypatch):
    internet = Internet(tmp_path_factory.mktemp("certificates"))
    for name, value in internet.environ.items():
        monkeypatch.setenv(name, value)
    yield internet
    internet.close()


@pytest.fixture(params=["bubblewrap", "landlock"])
def person(request, rig, sandbox, internet):
    return Person(rig, request.param)
