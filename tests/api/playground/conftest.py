"""One browser for all of the page's tests, and a scripted server for each."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from omni_ray.media.vad import StreamingVad
from tests.api.playground.models import Models, loudness_as_speech
from tests.browser import chromium, watched_page
from tests.support import serving


@pytest.fixture(scope="package")
def browser():
    """It must close with the package, as Playwright's event loop would stop async tests."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def models(monkeypatch):
    monkeypatch.setattr(StreamingVad, "probabilities", loudness_as_speech)
    return Models()


@pytest.fixture
def serve(stack, models, tmp_path):
    """Starts a server for the scripted models, with these arguments."""
    store = str(tmp_path / "voices")
    return lambda **args: stack.enter_context(serving(models.pipeline, voice_store=store, **args))


@pytest.fixture
def visit(stack, browser):
    """Opens a server's page. `prepare` gets the page first, and `devices` adds devices.js."""

    def visit(server, view="", prepare=None, devices=True, **options):
        page = stack.enter_context(watched_page(browser, server, **options))
        if devices:
            page.add_init_script(path=Path(__file__).with_name("devices.js"))
        if prepare:
            prepare(page)
        page.goto(f"{server.url}/#{view}")
        return page

    return visit
