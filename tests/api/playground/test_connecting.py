"""The page with a server that is slow, down or idle, or that wants a key."""

import pytest
from playwright.sync_api import expect

from tests.api.playground.models import ANSWER, HEARD
from tests.api.playground.user import PHONE, ask, button, fits, start_call, wait_until
from tests.browser import photograph
from tests.support import until

SECRETS = "**/client_secrets"


def hold_first(page, pattern):
    """Keeps the first such request waiting. The list gets its route."""
    held = []
    page.route(pattern, lambda route: route.continue_() if held else held.append(route))
    return held


def when_held(page, held):
    return until(lambda: page.evaluate("true") and held)[0]  # evaluating lets Playwright route


def test_a_double_click_asks_once_and_text_typed_while_connecting_is_kept(serve, visit, models):
    page = visit(serve())
    held, box = hold_first(page, SECRETS), page.get_by_label("Message")
    box.fill("First?")
    button(page, "Ask").dblclick()
    route = when_held(page, held)
    box.fill("And then")
    route.continue_()
    expect(page.locator(".assistant figure").first).to_be_visible()
    assert page.locator(".user .words").all_inner_texts() == ["First?"]
    assert box.input_value() == "And then"
    assert [chat[1:] for chat in models.chats] == [[("user", "First?")]]


def test_a_hung_request_for_a_secret_does_not_block_the_next_question(serve, visit, models):
    page = visit(serve(), prepare=lambda page: page.clock.install(time=0))
    page.clock.pause_at(3600)  # so that no timeout can help
    held = hold_first(page, SECRETS)
    ask(page, "First?")
    when_held(page, held)
    ask(page, "Second?")
    expect(page.locator(".assistant .words")).to_have_text(ANSWER)
    assert models.chats[-1][1:] == [("user", "First?\nSecond?")]


def test_a_hung_request_times_out_and_gives_the_question_back(serve, visit):
    page = visit(serve(), prepare=lambda page: page.clock.install())
    held, box = hold_first(page, SECRETS), page.get_by_label("Message")
    ask(page, "First?")
    when_held(page, held)
    box.fill("More")
    page.clock.fast_forward(20_000)
    expect(page.get_by_role("alert")).to_contain_text("took too long")
    expect(box).to_have_value("First?\nMore")
    expect(page.locator(".user")).to_have_count(0)


def test_the_buttons_work_after_the_first_list_of_models_fails(serve, visit):
    def prepare(page):
        page.clock.install(time=0)
        page.clock.pause_at(3600)  # so that it is Ask that tries again
        page.route("**/v1/models", lambda route: route.abort(), times=1)

    page = visit(serve(), prepare=prepare)
    expect(page.get_by_role("alert").first).to_contain_text("server")
    ask(page, "Hello?")
    expect(page.locator(".assistant .words")).to_have_text(ANSWER)
    expect(page.get_by_role("alert")).to_be_empty()


@pytest.mark.extended
def test_the_page_keeps_trying_a_server_that_is_loading(serve, visit):
    def prepare(page):
        body = {"error": {"code": "loading", "message": "the server is loading the thinker"}}
        page.route("**/v1/models", lambda route: route.fulfill(status=503, json=body))

    page = visit(serve(), prepare=prepare)
    expect(page.get_by_role("alert").first).to_contain_text("still loading its models")
    page.unroute("**/v1/models")
    expect(page.get_by_label("LLM")).to_have_value("brain")
    expect(page.get_by_role("alert")).to_be_empty()


def test_it_listens_to_a_live_socket_after_a_drop_during_the_microphone_prompt(serve, visit):
    page = visit(serve())
    ask(page, "Hello?")
    expect(page.locator(".assistant figure")).to_be_visible()
    page.evaluate("devices.holdPrompt()")
    button(page, "Talk").click()
    page.evaluate("devices.sockets[0].close()")
    wait_until(page, "devices.sockets[0].readyState == WebSocket.CLOSED")
    assert page.get_by_role("status").inner_text() != "Listening"
    page.evaluate("devices.allow()")
    expect(page.get_by_role("status")).to_have_text("Listening")
    assert page.evaluate("devices.openSockets") == 1
    page.evaluate("devices.setSpeaking(true)")
    expect(page.locator(".user .words").last).to_contain_text(HEARD.split()[0])


def test_a_drop_in_a_call_closes_the_microphone_and_says_so(serve, visit):
    page = visit(serve())
    start_call(page)
    page.evaluate("devices.sockets[0].close()")
    expect(page.get_by_role("alert")).to_contain_text("connection to the server was lost")
    assert not page.evaluate("devices.isRecording")
    start_call(page)
    expect(page.get_by_role("alert")).to_be_empty()


def test_an_idle_session_ends_quietly_and_the_conversation_goes_on(serve, visit, models):
    page = visit(serve(limits={"idle_seconds": 1}))
    ask(page, "First?")
    expect(page.locator(".assistant figure")).to_be_visible()
    wait_until(page, "devices.sockets[0].readyState == WebSocket.CLOSED")
    assert page.get_by_role("alert").inner_text() == ""
    ask(page, "Second?")
    expect(page.locator(".assistant figure")).to_have_count(2)
    assert models.chats[-1][1:] == [("user", "First?"), ("assistant", ANSWER), ("user", "Second?")]


@pytest.mark.parametrize(
    ("limits", "advice"),
    [({}, "more than the model can read"), ({"text_characters": 2500}, "longer than the server")],
)
def test_a_question_that_is_too_long_is_explained_and_kept(serve, visit, models, limits, advice):
    page, text = visit(serve(limits=limits)), "word " * 600 + "end"
    ask(page, text)
    expect(page.get_by_role("alert")).to_contain_text(advice)
    expect(page.get_by_label("Message")).to_have_value(text)
    ask(page, "Short?")
    expect(page.locator("article .words")).to_have_text(["Short?", ANSWER])
    assert models.chats[-1][1:] == [("user", "Short?")]


def test_the_key_form_by_keyboard_on_a_phone(serve, visit):
    page = visit(serve(keys=["a key"]), **PHONE)
    dialog, refused = page.get_by_role("dialog"), "The server refused that key. Try another."
    expect(dialog).to_contain_text("needs an API key")
    photograph(page, "key")
    for key, answer in (("wrong", refused), ("ключ", "A key has only plain letters")):
        page.keyboard.type(f"{key}\n")
        expect(dialog.get_by_role("alert")).to_contain_text(answer)
    page.keyboard.type("a key\n")
    expect(dialog).to_be_hidden()
    assert fits(page)

    # A wrong key does not replace it, and a reload does not lose it.
    button(page, "API key").press("Enter")
    page.keyboard.type("wrong\n")
    expect(dialog.get_by_role("alert")).to_have_text(refused)
    page.reload()
    page.get_by_label("Message").press_sequentially("Hi\n")
    expect(page.locator(".assistant .words")).to_have_text(ANSWER)
    assert "a key" not in page.evaluate("JSON.stringify(localStorage)")

    button(page, "API key").press("Enter")
    with page.expect_event("load"):
        button(page, "Forget key").press("Enter")
    expect(dialog).to_contain_text("needs an API key")
    assert page.evaluate("sessionStorage.length") == 0


@pytest.mark.extended
def test_a_key_that_is_removed_is_asked_for_again_and_the_question_kept(serve, visit, tmp_path):
    (keys := tmp_path / "keys.yaml").write_text("team: sk-old\n")
    server = serve(keys_file=keys)
    page = visit(server)
    page.get_by_label("Key", exact=True).press_sequentially("sk-old\n")
    expect(page.get_by_role("dialog")).to_be_hidden()
    keys.write_text("team: sk-newer\n")
    until(lambda: server.http.get("/v1/models", headers={"x-api-key": "sk-newer"}).is_success)
    ask(page, "Hello?")
    expect(page.get_by_role("dialog")).to_contain_text("refused that key")
    page.keyboard.type("sk-newer\n")
    expect(page.get_by_role("dialog")).to_be_hidden()
    button(page, "Ask").click()
    expect(page.locator("article .words")).to_have_text(["Hello?", ANSWER])
