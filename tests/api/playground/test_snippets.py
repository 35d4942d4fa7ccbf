"""The curl and Python that a result offers, run against the server that made it."""

import base64
import json
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.api.playground.models import ANSWER, HEARD, recording
from tests.api.playground.user import ask, button, copied, enter_key, speak
from tests.browser import photograph
from tests.support import samples

KEY = "sk-never-in-a-snippet"
AWKWARD = "It's \"so\" \\n \\ $HOME `id` $(id) !! '''\nEOF\n\t@file é 😀 </pre> end"


@pytest.fixture(autouse=True)
def _users_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMNI_RAY_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def page(serve, visit):
    page = visit(serve(keys=[KEY]))
    enter_key(page, KEY)
    return page


def run_each(page, capsys):
    """Runs the last result's curl and then its Python, and yields what each printed."""
    button(page, "Code").last.click()
    dialog = page.get_by_role("dialog")
    for language in ("curl", "Python"):
        dialog.get_by_label(language).check()
        code = dialog.get_by_role("region").text_content()
        assert KEY not in page.content()
        if language == "curl":
            assert copied(page, dialog) == code
            yield subprocess.check_output(["sh", "-c", code], text=True)
        else:
            exec(code, {})
            yield capsys.readouterr().out
    photograph(page, "code")
    page.keyboard.press("Escape")


def test_a_speech(page, models, capsys):
    page.get_by_role("tab", name="Speech").click()
    page.get_by_label("Voice", exact=True).select_option("bo")
    page.get_by_label("Speed").fill("0.8")
    speak(page, AWKWARD)
    for _ in run_each(page, capsys):
        assert samples(Path("speech.mp3").read_bytes())[0].any()
        Path("speech.mp3").unlink()
    assert models.speeches == [models.speeches[0]] * 3
    assert models.speeches[0]["text"] == AWKWARD


def test_a_transcript(page, models, capsys):
    file = recording('-it\'s "a";type=x, $(id) \\ é\n.wav')
    Path(file["name"]).write_bytes(file["buffer"])
    page.get_by_label("Spoken language").select_option("de")
    page.locator("#file").set_input_files(file)
    assert [printed.strip() for printed in run_each(page, capsys)] == [HEARD] * 2
    assert [request["language"] for request in models.transcriptions] == ["de"] * 3


def test_a_spoken_answer(page, models, capsys):
    page.get_by_label("Instructions").fill(AWKWARD)
    ask(page, AWKWARD)
    expect(page.locator(".assistant figure")).to_be_visible()
    assert list(run_each(page, capsys)) == ["", f"{ANSWER}\n"]
    audio = json.loads(Path("answer.json").read_text())["choices"][0]["message"]["audio"]
    assert base64.b64decode(audio["data"]) == Path("answer.wav").read_bytes()
    assert models.chats == [[("system", AWKWARD), ("user", AWKWARD)]] * 3


@pytest.mark.extended
def test_a_later_answer_in_text_on_a_server_without_keys(serve, visit, models, capsys, monkeypatch):
    monkeypatch.delenv("OMNI_RAY_API_KEY")
    page = visit(serve())
    page.get_by_label("Speak the answers").uncheck()
    for count, question in enumerate(("First?", "Second?"), 1):
        ask(page, question)
        expect(page.locator(".assistant figure")).to_have_count(count)
    assert [ANSWER in printed for printed in run_each(page, capsys)] == [True, True]
    assert models.chats[1:] == [models.chats[1]] * 3
    assert [role for role, _ in models.chats[1]] == ["system", "user", "assistant", "user"]
