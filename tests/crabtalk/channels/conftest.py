import pytest

from crabtalk.channels.platforms import adapter_class
from tests.crabtalk.channels.world import World


@pytest.fixture
def platform(request, one_authority):
    """Of the kind that `on` or `wherever` names."""
    with request.param() as platform:
        yield platform
    assert not platform.faults


@pytest.fixture
def idle_world(rig, platform, monkeypatch, caplog):
    """With the channel not yet started."""
    monkeypatch.setattr(adapter_class(platform.name), "send_interval_s", lambda *_: 0.02)
    monkeypatch.setattr(adapter_class(platform.name), "global_send_interval_s", 0)
    world = World(rig, platform)
    yield world
    world.stop()
    assert not [record for record in caplog.get_records("call") if record.exc_info]
    assert not any(secret in caplog.text for _, secret in platform.secrets)


@pytest.fixture
def world(idle_world):
    idle_world.start()
    return idle_world
