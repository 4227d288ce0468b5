import pytest

from tests.fakes.site import Site


@pytest.fixture
def site():
    with Site() as served:
        yield served
