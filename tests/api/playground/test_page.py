"""The page's files and headers, its keyboard, and the docs' snippet for another site's page."""

import pytest
from playwright.sync_api import expect

from tests.api.playground.models import ANSWER
from tests.api.playground.user import PHONE, ask, button, fits
from tests.browser import photograph
from tests.snippets import snippet


def test_only_the_pages_own_files_are_served_under_its_policy(serve):
    get = serve().http.get
    assert get("/playground/app.js").headers["content-type"].startswith("text/javascript")
    for name in ("__init__.py", "..%2Fapp.py", "missing.js"):
        assert get(f"/playground/{name}").status_code == 404
    policy = "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"
    assert get("/").headers["content-security-policy"] == policy


def test_by_keyboard_on_a_phone(serve, visit):
    page, text = visit(serve(), **PHONE), "<img src=x onerror=alert(1)> " + "long" * 40
    expect(page.locator("#model-names")).to_have_text("ears · brain · mouth")
    page.keyboard.press("Tab")
    for key, name in (("ArrowLeft", "Transcribe"), ("Home", "Conversation")):
        page.keyboard.press(key)
        expect(page.get_by_role("tab", name=name, selected=True)).to_be_focused()
        expect(page.get_by_role("tabpanel", name=name)).to_be_visible()
    for key in ("Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_label("Instructions")).to_be_focused()
    assert fits(page)
    photograph(page, "settings")
    for key in ("Shift+Tab", "Enter", "Tab", "Tab"):
        page.keyboard.press(key)
    page.keyboard.insert_text(text)
    page.keyboard.press("Enter")
    expect(page.locator(".turn .words")).to_have_text([text, ANSWER])
    assert fits(page)
    photograph(page, "phone")

    page.set_viewport_size({"width": 360, "height": 380})  # its keyboard opens
    for count in (2, 3):
        ask(page, "Again.")
        expect(page.locator("figure")).to_have_count(count)
        expect(page.locator("figcaption").last).to_be_in_viewport()
        expect(button(page, "Talk")).to_be_in_viewport(ratio=1)


@pytest.mark.extended
def test_the_keyboard_can_skip_the_settings_on_a_desktop(serve, visit):
    page = visit(serve())
    expect(page.get_by_label("LLM")).to_be_visible()
    firsts = {"Conversation": "#message", "Speech": "#script", "Transcribe": "#choose"}
    for name, first in firsts.items():
        page.get_by_role("tab", name=name).press("Enter")
        page.keyboard.press("Tab")
        photograph(page, "skip")
        page.keyboard.press("Enter")
        expect(page.locator(first)).to_be_focused()


@pytest.mark.parametrize("listed", [True, False])
def test_the_snippet_in_the_docs_on_a_page_from_elsewhere(serve, visit, listed):
    elsewhere = serve()
    server = serve(keys=["key"], cors_origins=[elsewhere.url] * listed)
    page = visit(elsewhere, bypass_csp=True)
    secret = server.openai.with_options(api_key="key").realtime.client_secrets.create().value
    script = f"""(secret) => new Promise((done) => {{
        {snippet("A browser", server.url)}
        converse(secret, (event) => done(event.type)).onclose = () => done("refused");
    }})"""
    assert page.evaluate(script, secret) == ("session.created" if listed else "refused")
