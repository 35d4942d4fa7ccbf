"""Headless Chromium, with a WAV file as its microphone."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from omni_ray.media.raw import unpack
from tests.support import sound_file

expect.set_options(timeout=120_000)  # it only ends a failing test
DISABLED_FEATURES = [
    "WebRtcHideLocalIpsWithMdns",  # which would multicast
    # These start processes for each new window, which is a third of a short test's time.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "PreloadTopChromeWebUI"),
    "SpareRendererForSitePerProcess",
]


def microphone_file(server, folder, *script):
    """Texts to say, and seconds to wait."""
    parts = [
        unpack(server.say(part, "pcm")) if isinstance(part, str) else np.zeros(int(part * 24_000))
        for part in script
    ]
    (path := folder / "microphone.wav").write_bytes(sound_file(np.concatenate(parts), 24_000))
    return path


@contextmanager
def chromium(microphone=None):
    """Without a microphone's file, the browser refuses it. Only one may be open at a time."""
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install Chromium, or set CHROMIUM")
    flags = [
        "--use-fake-device-for-media-stream",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--disable-features={','.join(DISABLED_FEATURES)}",
        "--disable-gpu",
    ]
    if microphone:
        flags += [
            "--use-fake-ui-for-media-stream",
            f"--use-file-for-fake-audio-capture={microphone}%noloop",
        ]
    else:
        flags += ["--deny-permission-prompts"]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=flags)
        yield browser
        browser.close()


@contextmanager
def watched_page(browser, server, **options):
    """A blank page with storage of its own.

    It fails the test if a script throws, breaks the security policy, or calls another host.
    """
    with browser.new_context(**options) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(120_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line))
        page.on("request", lambda it: it.url.startswith(server.url) or faults.append(it.url))
        yield page
    assert not faults


@contextmanager
def playground(server, microphone=None, **options):
    """The server's page, in a browser of its own."""
    with chromium(microphone) as browser, watched_page(browser, server, **options) as page:
        page.goto(server.url)
        yield page


def photograph(page, name):
    """Set SCREENSHOTS to a folder to see them."""
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))
