import pytest

from tests.models.remote_llm.asking import KEY, VARIABLE, remote_pipeline
from tests.support import serving
from tests.upstream import scripted_upstream


@pytest.fixture(scope="module", autouse=True)
def _key():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(VARIABLE, f"{KEY}\n")  # as a secret that was made from a file has it
        yield


@pytest.fixture(scope="module")
def upstream():
    with scripted_upstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def server(upstream, _key):
    with serving(remote_pipeline(upstream)) as server:
        yield server
