import pytest

from tests.crabtalk.conftest import forks_with


@pytest.fixture(scope="session")
def forks(tmp_path_factory):
    """The SDK takes a second to import."""
    yield from forks_with(tmp_path_factory, "crabtalk.plugins.mcp.connection")
