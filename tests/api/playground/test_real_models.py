"""The page on real models. tests/e2e has a spoken turn through Ray."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.api.playground.user import ask, button, saved, speak
from tests.browser import photograph
from tests.support import SENTENCES, VOICES, samples, serving, sound_file, wer


def test_a_typed_question_is_answered_and_escape_cuts_the_answer(api, visit):
    page = visit(api)
    ask(page, "Tell me a long story about the sea.")
    expect(page.locator(".assistant .words")).not_to_be_empty()
    page.keyboard.press("Escape")
    expect(page.locator(".assistant .note")).to_contain_text("Interrupted")
    expect(page.get_by_role("alert")).to_be_empty()


@pytest.mark.extended
def test_text_that_a_voice_cannot_say_is_explained(api, visit):
    page = visit(api, "speech")
    speak(page, "你好世界")
    expect(page.get_by_role("alert")).to_contain_text("cannot read this language")
    speak(page, "😀")
    expect(page.locator(".speech .note:visible")).to_contain_text("no words to say")


@pytest.mark.extended
def test_two_speakers_are_shown_and_saved(api, visit):
    said = [api.say(SENTENCES[n], voice=VOICES[voice]) for n, voice in enumerate([0, 1, 0])]
    talk = np.concatenate([np.r_[samples(clip)[0], np.zeros(8000)] for clip in said])
    page = visit(api, "transcription")
    page.get_by_label("Label speakers").check()
    file = {"name": "talk.wav", "mimeType": "audio/wav", "buffer": sound_file(talk, 24_000)}
    page.locator("#file").set_input_files(file)
    assert b"<v B>" in saved(page, "Save VTT")[1]
    expect(page.locator(".speaker b")).to_have_text(["Speaker A", "Speaker B", "Speaker A"])
    turns = [turn.split(": ") for turn in saved(page, "Save text")[1].decode().split("\n\n")]
    assert [speaker for speaker, _ in turns] == ["A", "B", "A"]
    assert all(wer(SENTENCES[n], text) < 0.3 for n, (_, text) in enumerate(turns))
    photograph(page, "speakers")


@pytest.mark.extended
def test_cosyvoice3_speaks_in_an_uploaded_voice(api, cosy, visit, stack, tmp_path):
    page = visit(stack.enter_context(serving(cosy, voice_store=str(tmp_path))), "voices")
    clip = {"name": "anna.mp3", "mimeType": "audio/mpeg", "buffer": api.say(SENTENCES[0], "mp3")}
    page.locator("#clip-file").set_input_files(clip)
    page.get_by_label("Name").fill("Anna")
    page.get_by_label("Who agreed").fill("Anna did")
    button(page, "Add voice").click()
    button(page, "Try it").click()
    speak(page, "Hello there.")
    assert samples(saved(page, "Save WAV")[1])[0].any()
    expect(page.locator(".speech h2")).to_have_text("Anna")
