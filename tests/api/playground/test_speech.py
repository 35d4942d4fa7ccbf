"""The Speech tab."""

import io
import math

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from omni_ray.errors import StageFailed
from tests.api.playground.user import PHONE, button, double_click, fits, saved, speak, wait_until
from tests.browser import photograph
from tests.support import samples


def test_a_paragraph_is_spoken_as_set_and_can_be_replayed_and_saved(serve, visit, models):
    server = serve()
    page = visit(server, "speech", **PHONE)
    page.get_by_label("Speech model").select_option("other")
    page.get_by_label("Voice", exact=True).select_option("di")
    page.get_by_label("Speed").fill("1.25")
    page.get_by_label("Text to speak").press_sequentially("<b>One</b>")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("two\nthree")
    page.keyboard.press("Control+Enter")
    text = "<b>One</b>\ntwo\nthree"
    name, wav = saved(page, "Save WAV")
    (speech,) = models.speeches
    assert not models.chats
    asked = (speech["model"], speech["voice"], speech["speed"], speech["text"])
    assert asked == ("other", "di", 1.25, text)
    assert page.locator(".speech .words").inner_text() == text

    audio, rate = soundfile.read(io.BytesIO(wav), dtype="int16")
    assert (name, rate) == ("b-one-b-two-three.wav", 24_000)
    assert np.array_equal(audio, np.frombuffer(server.say(text, "pcm"), "<i2"))
    name, mp3 = saved(page, "Save MP3")
    assert name.endswith(".mp3")
    assert len(samples(mp3)[0]) == pytest.approx(len(audio), abs=2400)
    assert models.speeches[-1]["seed"] == speech["seed"]
    assert fits(page)
    photograph(page, "speech")

    # Playing it again needs no request.
    expect(button(page, "Play")).to_be_visible()
    requests = len(models.speeches)
    assert page.evaluate("""() => {
        document.querySelector("#speeches [aria-label=Play]").click();
        return devices.sounds.size;
    }""")
    assert len(models.speeches) == requests


def test_it_plays_while_it_is_made_and_can_be_paused_moved_and_cancelled(serve, visit, models):
    models.word_seconds, models.words_allowed = 200, 1
    page = visit(serve(), "speech")
    page.get_by_label("Text to speak").fill("One two")
    button(page, "Speak").dblclick()
    expect(page.locator(".speech .time")).to_contain_text("/ 3:20")
    wait_until(page, "devices.sounds.size")
    button(page, "Pause").click()
    wait_until(page, "!devices.sounds.size")
    page.get_by_role("slider", name="Position").fill("50")
    expect(page.locator(".speech .time")).to_have_text("1:40 / 3:20")
    with page.expect_event("requestfailed"):  # on which Serve cancels the work
        button(page, "Cancel").click()
    expect(page.locator(".speech .note:visible")).to_have_text("Cancelled.")
    assert len(models.speeches) == 1

    models.word_seconds, models.words_allowed = 1, math.inf
    button(page, "Try again").click()
    expect(page.locator(".speech .time")).to_contain_text("/ 0:02")


def test_a_failure_is_explained_and_the_text_kept(serve, visit, models):
    page = visit(serve(limits={"speech_characters": 20}), "speech")
    note = page.locator(".failed .note:visible").first
    speak(page, "   ")
    expect(page.get_by_role("alert")).to_contain_text("Type something")
    speak(page, "More than twenty characters.")
    expect(page.get_by_role("alert")).to_contain_text("longer than the server speaks at once")
    assert not page.locator(".speech").count()
    assert not page.evaluate("Object.keys(localStorage).some((key) => key.includes('/speech/'))")
    expect(page.get_by_label("Text to speak")).to_have_value("More than twenty characters.")

    models.words_allowed = 1
    speak(page, "One two")
    expect(page.locator(".speech .time").first).not_to_be_empty()
    models.failure = StageFailed("the talker raised")
    expect(note).to_contain_text("connection to the server was lost")
    expect(button(page, "Try again")).to_have_count(1)

    page.context.set_offline(True)
    speak(page, "Anyone?")
    expect(note).to_contain_text("The server cannot be reached")
    for name in ("Play", "Delete speech"):  # which have only their icons
        assert button(page, name).first.locator("use").evaluate("(use) => use.getBBox().width")


@pytest.mark.extended
def test_a_double_click_deletes_one_speech_and_the_keyboard_finds_undo(serve, visit):
    page = visit(serve(), "speech")
    for count, text in enumerate(("One.", "Two."), 1):
        speak(page, text)
        expect(button(page, "Save WAV")).to_have_count(count)
    trash = button(page, "Delete speech")
    trash.last.press("Enter")
    expect(button(page, "Undo")).to_be_focused()
    page.keyboard.press("Enter")
    expect(trash.last).to_be_focused()
    double_click(page, trash.first)
    expect(page.locator(".speech .words")).to_have_text(["One."])
    button(page, "Dismiss").press("Enter")
    expect(button(page, "Speak")).to_be_focused()
