import pytest

from tests.cli.eval.support import ScriptedServer


@pytest.fixture(scope="package")
def _scripted_server():
    with ScriptedServer().running() as server:
        yield server


@pytest.fixture
def scripted(_scripted_server):
    _scripted_server.reset()
    return _scripted_server
