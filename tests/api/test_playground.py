"""The page in a real browser. tests/e2e has its spoken turn."""

import pytest
from playwright.sync_api import expect

from tests.browser import photograph, playground
from tests.snippets import snippet
from tests.support import SENTENCES, serving

PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "color_scheme": "dark"}


def test_only_the_pages_own_files_are_served(api):
    assert api.http.get("/playground/app.js").headers["content-type"].startswith("text/javascript")
    for name in ("__init__.py", "..%2Fapp.py", "missing.js"):
        assert api.http.get(f"/playground/{name}").status_code == 404


def test_by_keyboard_on_a_phone_with_a_key(pipeline):
    text = "<img src=x onerror=alert(1)> Hello there."
    with serving(pipeline, keys=["a key"]) as server, playground(server, **PHONE) as page:
        alert = page.get_by_role("alert")
        expect(alert).to_contain_text("needs an API key")
        photograph(page, "key")
        for key, answer in (("wrong", "The server refused that key. Try another."), ("a key", "")):
            page.keyboard.press("Control+A")
            page.keyboard.type(f"{key}\n")
            expect(alert).to_have_text(answer)
        expect(page.get_by_label("Message")).to_be_focused()
        page.keyboard.type(text)
        for key in ("Tab", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator(".assistant figcaption")).to_contain_text("First audio")
        expect(page.locator(".assistant .words")).to_have_text(text)
        expect(page.locator(".row.thinker")).to_contain_text("unused")
        page.get_by_role("button", name="Talk").press("Enter")
        expect(alert).to_contain_text("The microphone was refused")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        photograph(page, "phone")
        page.set_viewport_size({"width": 360, "height": 420})  # its keyboard opens
        for count in (2, 3):
            page.get_by_label("Message").fill("Again.")
            page.get_by_role("button", name="Read aloud").click()
            expect(page.locator("figure")).to_have_count(count)
            expect(page.locator(".row").last).to_be_in_viewport()


def test_a_typed_question_is_answered_and_escape_cuts_the_answer(api):
    with playground(api) as page:
        expect(page.get_by_role("button", name="Ask")).to_be_enabled()
        page.get_by_label("Message").press_sequentially("Tell me a long story about the sea.\n")
        page.locator(".assistant .words").get_by_text(" ").wait_for()
        page.keyboard.press("Escape")
        expect(page.locator(".assistant .note")).to_contain_text("Interrupted")
        expect(page.get_by_role("alert")).to_be_empty()


def test_a_file_that_is_dropped_or_chosen_is_transcribed(api):
    drop = """(bytes) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "<b>.mp3"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    with playground(api) as page:
        page.evaluate(drop, list(api.say(SENTENCES[2], "mp3")))
        expect(page.locator(".file .words")).to_have_text(SENTENCES[2])
        expect(page.locator(".file h2")).to_have_text("<b>.mp3")
        expect(page.locator(".row.encoder")).to_contain_text(" ms")
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Transcribe file").click()
        chooser.value.set_files(
            {"name": "a.txt", "mimeType": "text/plain", "buffer": b"Not audio."}
        )
        expect(page.locator(".failed .note")).to_contain_text("file:")
        photograph(page, "files")


@pytest.mark.parametrize("listed", [True, False])
def test_the_snippet_in_the_docs_on_a_page_from_elsewhere(api, pipeline, listed):
    with (
        serving(pipeline, keys=["key"], cors_origins=[api.url] * listed) as server,
        playground(api, bypass_csp=True) as page,
    ):
        secret = server.openai.with_options(api_key="key").realtime.client_secrets.create().value
        script = f"""(secret) => new Promise((done) => {{
            {snippet("A browser", server.url)}
            converse(secret, (event) => done(event.type)).onclose = () => done("refused");
        }})"""
        assert page.evaluate(script, secret) == ("session.created" if listed else "refused")
