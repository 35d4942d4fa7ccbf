import pytest

from tests.api.routes.protocols import Teller


@pytest.fixture(scope="package")
def _told():
    teller = Teller()
    with teller.serving(limits={"text_characters": 2000, "media_parts": 2}) as server:
        yield server, teller


@pytest.fixture
def teller(_told):
    _told[1].tell("Hello", " there.")
    return _told[1]


@pytest.fixture
def told(_told, teller):
    """A server whose thinker is `teller`."""
    return _told[0]
