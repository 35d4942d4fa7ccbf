"""The Conversation tab."""

import pytest
from playwright.sync_api import expect

from tests.api.playground.models import ANSWER, ASR, HEARD, LLM, TTS
from tests.api.playground.user import PHONE, ask, button, fits, saved, start_call, wait_until
from tests.browser import photograph


def test_one_control_ends_the_microphone_the_sound_and_the_socket(serve, visit, models):
    models.word_seconds = 25
    page = visit(serve())
    start_call(page)
    page.evaluate("devices.setSpeaking(true)")
    # Captions come while the tone still sounds.
    expect(page.locator(".user .words")).to_contain_text(HEARD.split()[0])
    page.evaluate("devices.setSpeaking(false)")
    expect(page.locator("article .words")).to_have_text([HEARD, ANSWER])
    wait_until(page, "devices.sounds.size")
    button(page, "End call").click()
    wait_until(page, "!devices.isRecording && !devices.sounds.size && !devices.openSockets")
    expect(page.locator(".assistant .note")).to_contain_text("Interrupted")
    expect(page.get_by_role("alert")).to_be_empty()
    expect(page.get_by_role("status")).to_be_empty()
    expect(button(page, "Talk")).to_be_focused()


def test_ending_a_call_during_the_prompt_or_leaving_its_tab_frees_the_microphone(serve, visit):
    page = visit(serve())
    page.evaluate("devices.holdPrompt()")
    button(page, "Talk").dblclick()
    button(page, "End call").press("Enter")
    page.evaluate("devices.allow()")
    wait_until(page, "devices.tracks.length == 1 && !devices.isRecording")
    start_call(page)
    page.get_by_role("tab", name="Speech").click()
    wait_until(page, "!devices.isRecording && !devices.openSockets")


def test_escape_cuts_an_answer_and_the_next_session_learns_only_what_was_heard(
    serve, visit, models
):
    models.word_seconds = 25
    page = visit(serve())
    ask(page, "First?")
    wait_until(page, "devices.sounds.size")
    page.keyboard.press("Escape")
    expect(page.locator(".assistant s")).to_contain_text("deep")
    wait_until(page, "!devices.sounds.size")
    page.reload()
    expect(page.locator(".assistant s")).to_contain_text("deep")
    models.word_seconds = 0.05
    ask(page, "Second?")
    expect(page.locator(".assistant figure")).to_have_count(2)
    assert "First?" in str(models.chats[-1]) and "deep" not in str(models.chats[-1])


def test_settings_reach_the_session_and_a_new_conversation_forgets(serve, visit, models):
    page = visit(serve())
    page.get_by_label("Instructions").fill("Be a pirate.")
    page.get_by_label("Voice", exact=True).select_option("bo")
    page.get_by_label("Speed").fill("1.5")
    page.get_by_label("Message").press_sequentially("One")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("two\n")
    expect(page.locator(".assistant figure")).to_be_visible()
    assert models.chats == [[("system", "Be a pirate."), ("user", "One\ntwo")]]
    assert (models.speeches[0]["voice"], models.speeches[0]["speed"]) == ("bo", 1.5)
    text = f"You: One\ntwo\n\nAssistant: {ANSWER}\n".encode()
    assert saved(page, "Save") == ("conversation.txt", text)

    button(page, "New conversation").click()
    expect(page.locator("article")).to_have_count(0)
    button(page, "Undo").click()
    expect(page.locator("article")).to_have_count(2)
    button(page, "New conversation").click()
    page.get_by_label("Instructions").fill("Be brief.")
    page.get_by_label("Speak the answers").uncheck()
    ask(page, "Three")
    expect(page.locator(".assistant figure")).to_be_visible()
    assert models.chats[-1] == [("system", "Be brief."), ("user", "Three")]
    assert len(models.speeches) == 1
    expect(page.locator("#announcer")).to_have_text(ANSWER)
    page.reload()
    expect(page.locator("article .words")).to_have_text(["Three", ANSWER])


def test_turn_taking_is_set_on_the_server_and_can_be_by_hand(serve, visit, models):
    page = visit(serve())
    start_call(page)
    page.evaluate("""() => {
        window.updates = [];
        devices.sockets[0].addEventListener("message", ({data}) => {
            const {type, session} = JSON.parse(data);
            if (type == "session.updated") updates.push(session.audio.input.turn_detection);
        });
    }""")
    page.get_by_label("Pause").fill("1.2")
    page.get_by_label("Interrupt by speaking").uncheck()
    page.get_by_label("Turn-taking").select_option("semantic_vad")
    page.get_by_label("Turn-taking").select_option("manual")
    wait_until(page, "updates.length == 4")
    pause, polite, semantic, manual = page.evaluate("updates")
    assert (pause["silence_duration_ms"], pause["interrupt_response"]) == (1200, True)
    assert (polite["interrupt_response"], semantic["type"], manual) == (False, "semantic_vad", None)

    page.evaluate("devices.setSpeaking(true)")
    expect(page.locator(".user .words")).to_contain_text(HEARD.split()[0])
    assert not models.chats
    button(page, "Finish turn").click()
    expect(page.locator("article .words")).to_have_text([HEARD, ANSWER])
    expect(button(page, "Start turn")).to_be_visible()


@pytest.mark.extended
def test_mute_ends_the_turn_though_the_user_goes_on_speaking(serve, visit):
    page = visit(serve())
    start_call(page)
    page.evaluate("devices.setSpeaking(true)")
    expect(page.locator(".user .words")).to_contain_text(HEARD.split()[0])
    button(page, "Mute me").click()
    expect(page.locator("article .words")).to_have_text([HEARD, ANSWER])
    expect(page.get_by_role("status")).to_have_text("Muted")


@pytest.mark.extended
def test_a_phone_can_stop_an_answer_that_speaking_would_not(serve, visit, models):
    models.word_seconds = 25
    page = visit(serve(), **PHONE)
    start_call(page)
    ask(page, "Hello?")
    wait_until(page, "devices.sounds.size")
    expect(button(page, "Stop answer")).to_be_hidden()
    place = button(page, "End call").bounding_box()
    button(page, "Mute me").click()
    expect(button(page, "Stop answer")).to_be_visible()
    assert fits(page) and button(page, "End call").bounding_box() == place
    photograph(page, "stop")
    button(page, "Stop answer").click()
    wait_until(page, "!devices.sounds.size")
    expect(page.get_by_role("status")).to_have_text("Muted")
    expect(button(page, "Unmute me")).to_be_focused()


def test_the_timeline_is_smaller_than_a_short_answer_and_explains_the_stages_used(serve, visit):
    page = visit(serve())
    ask(page, "Hello?")
    expect(page.locator(".assistant figcaption")).to_contain_text("First audio")
    assert page.locator(".row:visible").count() == 0
    line, turn = (page.locator(part).bounding_box() for part in ("figcaption", ".assistant"))
    assert line["height"] < turn["height"] / 2
    page.get_by_role("button", name="First audio").press("Enter")
    stages = ["Thinker writes the words", "Talker plans how", "Vocoder turns that plan into audio"]
    expect(page.locator(".row:visible")).to_contain_text(stages)
    expect(page.locator(".row")).to_have_count(3)
    photograph(page, "timeline")


def test_a_refused_microphone_is_explained(serve, visit):
    page = visit(serve(), devices=False)
    button(page, "Talk").click()
    expect(page.get_by_role("alert")).to_contain_text("The microphone was refused")
    expect(button(page, "Talk")).to_be_visible()


@pytest.mark.extended
def test_a_server_with_one_model_offers_only_what_it_can_do(serve, visit, models):
    models.pipeline.specs = (ASR,)
    page = visit(serve())
    expect(page.get_by_role("tab")).to_have_text(["Conversation", "Transcribe"])
    expect(button(page, "Ask")).to_be_hidden()
    start_call(page)
    page.evaluate("devices.setSpeaking(true)")
    expect(page.locator(".user .words")).to_contain_text(HEARD.split()[0])
    button(page, "End call").click()  # in mid-sentence
    expect(page.locator(".user figure")).to_be_visible()
    expect(page.locator(".user .words")).to_have_text(HEARD)

    models.pipeline.specs = (LLM,)
    page.reload()
    expect(page.get_by_role("tab")).to_have_text(["Conversation"])
    expect(button(page, "Talk")).to_be_hidden()
    ask(page, "Hello?")
    expect(page.locator(".assistant .words")).to_have_text(ANSWER)

    models.pipeline.specs = (TTS,)
    page.reload()
    expect(page.get_by_role("tab")).to_have_text(["Speech"])
    expect(page.get_by_label("Text to speak")).to_be_visible()
