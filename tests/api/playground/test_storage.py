"""What survives a reload, and storage that is damaged, full or blocked."""

import json

import pytest
from playwright.sync_api import expect

from tests.api.playground.models import ANSWER, HEARD, recording
from tests.api.playground.user import ask, button, saved, speak

# As the first release with storage wrote it. Later ones must still read it.
VERSION_1 = {
    "setting/instructions": "Be brief.",
    "draft/message": "Unsent",
    "turn/1-a": {
        **{"id": "1-a", "role": "user", "text": "Kept?", "unheard": "", "note": ""},
        **{"failed": False, "timeline": []},
        "request": {"model": "", "instructions": "", "voice": ""},
    },
    "speech/2-a": {
        "id": "2-a",
        "request": {"model": "mouth", "voice": "bo", "speed": 1, "seed": 7, "input": "Said."},
    },
    "transcript/3-a": {
        **{"id": "3-a", "name": "a.wav", "request": {"model": "ears", "diarize": True}},
        **{"state": "done", "problem": "", "seconds": 2, "subtitles": {"srt": "1", "vtt": "W"}},
        "paragraphs": [{"speaker": "A", "start": 0, "text": "Heard."}],
        "timeline": [{"stage": "encoder", "start_ms": 0, "first_ms": None, "end_ms": 5}],
    },
}
FILL = """() => {
    for (let size = 2 ** 22, n = 0; size >= 1; n++) {
        try { localStorage.setItem(n, "x".repeat(size)); } catch { size /= 2; }
    }
}"""
BLOCK = """for (const name of ["localStorage", "sessionStorage"]) {
    Object.defineProperty(window, name, {get() { throw new DOMException("", "SecurityError"); }});
}"""


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def test_settings_drafts_and_results_survive_a_reload(serve, visit, models):
    page = visit(serve())
    page.get_by_label("Instructions").fill("Be brief.")
    page.get_by_label("Live captions").uncheck()
    page.get_by_label("Speech model").select_option("other")
    page.get_by_label("Voice", exact=True).select_option("di")
    ask(page, "First?")
    expect(page.locator(".assistant figure")).to_be_visible()
    expect(page.get_by_role("status")).to_be_empty()  # leaving the tab sooner would cut the answer
    page.get_by_label("Message").fill("Unsent")
    tab(page, "Speech")
    speak(page, "Say this.")
    wav = saved(page, "Save WAV")
    tab(page, "Transcribe")
    models.windows_allowed = 1
    page.locator("#file").set_input_files([recording(), recording("unfinished.wav", windows=2)])
    expect(page.locator(".file .progress").first).to_contain_text("of 0:12")
    srt = saved(page, "Save SRT")

    page.reload()
    expect(page.locator(".file .words")).to_have_text([HEARD] * 2)
    expect(page.locator(".file").first).to_contain_text("The text so far is kept")
    expect(page.locator(".file").first).to_contain_text("or another tab is still making it")
    assert saved(page, "Save SRT") == srt
    tab(page, "Speech")
    expect(page.get_by_label("Text to speak")).to_have_value("Say this.")
    expect(page.get_by_label("Voice", exact=True)).to_have_value("di")
    assert saved(page, "Save WAV") == wav
    assert models.speeches[-1] == models.speeches[-2]
    tab(page, "Conversation")
    expect(page.get_by_label("Live captions")).not_to_be_checked()
    button(page, "Ask").click()
    expect(page.locator(".turn .words")).to_have_text(["First?", ANSWER, "Unsent", ANSWER])
    assert [text for _, text in models.chats[-1]] == ["Be brief.", "First?", ANSWER, "Unsent"]


def test_version_1_is_read_beside_damaged_items_and_another_versions(serve, visit):
    good = {f"omni-ray/1/{key}": json.dumps(value) for key, value in VERSION_1.items()}
    good |= {"omni-ray/2/turn/1-a": "newer", "omni-ray/1/setting/voice": '"one that has gone"'}
    damaged = {
        "omni-ray/1/turn/0-a": "{cut off",
        "omni-ray/1/speech/0-a": "null",
        "omni-ray/1/transcript/0-a": json.dumps(VERSION_1["transcript/3-a"] | {"paragraphs": [3]}),
        "omni-ray/1/setting/speed": "[]",
    }
    page = visit(serve())
    page.evaluate("(items) => void Object.assign(localStorage, items)", good | damaged)
    page.reload()
    expect(page.locator(".words")).to_have_text(["Kept?", "Said.", "Speaker A 0:00Heard."])
    expect(page.get_by_label("Instructions")).to_have_value("Be brief.")
    expect(page.get_by_label("Message")).to_have_value("Unsent")
    expect(page.get_by_label("Voice", exact=True)).to_have_value("ann")
    expect(page.locator(".notice")).to_contain_text("Some saved work is damaged")
    assert page.evaluate("({...localStorage})") == good | damaged
    button(page, "Discard").click()
    assert page.evaluate("({...localStorage})") == good


@pytest.mark.extended
def test_two_tabs_keep_each_others_results_and_a_deletion_can_be_undone(serve, visit):
    page = visit(serve(), "speech")
    other = page.context.new_page()
    other.goto(page.url)
    for each, text in ((page, "One."), (other, "Two.")):
        speak(each, text)
        expect(button(each, "Save WAV")).to_be_visible()
    button(page, "Delete speech").click()
    button(page, "Undo").click()
    page.reload()
    expect(page.locator(".speech .words")).to_have_text(["Two.", "One."])
    button(page, "Delete speech").first.click()
    page.reload()
    expect(page.locator(".speech .words")).to_have_text(["One."])


@pytest.mark.extended
def test_two_tabs_show_and_send_the_same_conversation(serve, visit, models):
    page = visit(serve())
    page.get_by_label("Speak the answers").uncheck()
    other, said = page.context.new_page(), []
    other.goto(page.url)
    for each, text in ((page, "One?"), (other, "Two?"), (page, "Three?")):
        ask(each, text)
        said += [text, ANSWER]
        for shown in (page, other):
            expect(shown.locator(".turn .words")).to_have_text(said)
        assert [text for _, text in models.chats[-1][1:]] == said[:-1]
    button(other, "New conversation").click()
    expect(page.locator(".turn")).to_have_count(0)
    button(other, "Undo").click()
    expect(page.locator(".turn .words")).to_have_text(said)
    button(other, "New conversation").click()
    expect(page.locator(".turn")).to_have_count(0)
    ask(page, "Four?")
    expect(other.locator(".turn .words")).to_have_text(["Four?", ANSWER])
    assert models.chats[-1][1:] == [("user", "Four?")]


@pytest.mark.parametrize(
    ("script", "warning"),
    [(f"({FILL})()", "storage is full"), (BLOCK, "blocks storage")],
    ids=["full", "blocked"],
)
def test_without_storage_the_page_works_and_says_what_will_be_lost(serve, visit, script, warning):
    page = visit(serve(), "transcription", lambda page: page.add_init_script(script))
    page.locator("#file").set_input_files(recording())
    assert saved(page, "Save text") == ("talk.txt", f"{HEARD}\n".encode())
    expect(page.locator(".notice")).to_contain_text(warning)
    expect(page.locator(".file .note:visible")).to_contain_text("will not survive a reload")
