"""The Voices tab."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.api.playground.models import CLONER, TTS, recording
from tests.api.playground.user import PHONE, button, enter_key, fits, speak, wait_until
from tests.browser import photograph
from tests.support import samples


@pytest.fixture(autouse=True)
def _cloning(models):
    models.pipeline.specs = (TTS, CLONER)


def add(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Who agreed").fill("I did")
    button(page, "Add voice").click()


def test_a_voice_is_recorded_used_and_deleted(serve, visit, models):
    server = serve(keys=["key"])
    page = visit(server, "voices", **PHONE)
    enter_key(page, "key")

    def stored():
        listed = server.http.get("/v1/audio/voices", headers={"x-api-key": "key"}).json()
        return [(it["name"], it["consent"], it["private"]) for it in listed["uploaded_voices"]]

    button(page, "Record").click()
    wait_until(page, "devices.isRecording")
    page.evaluate("devices.setSpeaking(true)")
    expect(page.locator("#clip-status")).not_to_contain_text("Waiting")
    expect(page.locator("#clip-status")).not_to_have_text("0:00 of 0:30")
    button(page, "Stop recording").click()
    assert not page.evaluate("devices.isRecording")
    expect(page.get_by_role("slider", name="Position")).to_be_enabled()
    photograph(page, "recorded")
    add(page, "Zoë 2")
    expect(page.get_by_role("listitem")).to_contain_text("Private")
    assert stored() == [("Zoë 2", "I did", True)]
    assert fits(page)
    photograph(page, "voices")

    button(page, "Use Zoë 2").click()
    speak(page, "Hello.")
    expect(button(page, "Save WAV")).to_be_visible()
    assert models.speeches[0]["model"] == "mimic"
    audio, rate = samples(models.clips[0])
    assert np.abs(np.fft.rfft(audio)).argmax() * rate / len(audio) == pytest.approx(440, abs=5)

    page.get_by_role("tab", name="Voices").click()
    button(page, "Delete Zoë 2").click()
    button(page, "Keep it").click()
    assert stored()
    button(page, "Delete Zoë 2").click()
    button(page, "Delete voice").click()
    expect(page.get_by_role("listitem")).to_have_count(0)
    assert not stored()
    page.get_by_role("tab", name="Speech").click()
    expect(page.get_by_label("Voice", exact=True)).to_have_text("No voices yet")


def test_an_upload_that_is_refused_is_explained_and_the_form_kept(serve, visit):
    page = visit(serve(), "voices")
    alert, clip = page.get_by_role("alert"), page.locator("#clip-file")
    add(page, "Zed")
    expect(alert).to_contain_text("Record or upload a clip first")
    clip.set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"Not audio."})
    button(page, "Add voice").click()
    expect(alert).to_contain_text("This clip cannot be used")
    expect(page.get_by_label("Name")).to_have_value("Zed")
    clip.set_input_files(recording())
    for name, reason in (("ann", "already has that name"), ("<b>", "name cannot be stored")):
        add(page, name)
        expect(alert).to_contain_text(reason)
    add(page, "Zed")
    expect(page.get_by_role("listitem")).to_contain_text("Shared")
    expect(alert).to_be_empty()
