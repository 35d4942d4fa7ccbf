"""The Transcribe tab."""

import math

from playwright.sync_api import expect

from omni_ray.errors import StageFailed
from tests.api.playground.models import HEARD, recording
from tests.api.playground.user import PHONE, button, copied, double_click, fits, saved
from tests.browser import photograph

DROP = """() => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File(["Not audio."], "<b>.mp3"));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


def test_it_shows_progress_and_gives_text_and_subtitles_from_one_request(serve, visit, models):
    server, file, models.windows_allowed = serve(), recording("a.b.wav", windows=3), 2
    page = visit(server, "transcription", **PHONE)
    page.get_by_label("Spoken language").select_option(label="German")
    with page.expect_file_chooser() as chooser:
        button(page, "Choose files").click()
    chooser.value.set_files(file)
    expect(page.locator(".file .words p")).to_have_text([HEARD] * 2)
    expect(page.locator(".file .progress")).to_contain_text("0:08 of 0:18")
    assert 8 / 18 <= page.get_by_role("progressbar").evaluate("(bar) => bar.value") < 9 / 18
    cancel, words = button(page, "Cancel"), page.locator(".file .words")
    assert cancel.bounding_box()["y"] < words.bounding_box()["y"]  # so new text cannot move it
    photograph(page, "progress")

    models.windows_allowed = math.inf
    files = dict(saved(page, name) for name in ("Save SRT", "Save VTT", "Save text"))
    text = "\n\n".join([HEARD] * 3)
    assert copied(page, page.locator(".file")) == text
    assert [request["language"] for request in models.transcriptions] == ["de"]
    subtitles = {
        f"a.b.{kind}": server.hear(file["buffer"], response_format=kind, language="de").encode()
        for kind in ("srt", "vtt")
    }
    assert files == {"a.b.txt": f"{text}\n".encode(), **subtitles}
    assert fits(page)


def test_cancel_ends_the_request_keeps_the_text_and_starts_the_next_file(serve, visit, models):
    models.windows_allowed = 1
    page = visit(serve(), "transcription")
    names = {"long.wav": 3, "skipped.wav": 1, "short.wav": 1}
    page.locator("#file").set_input_files([recording(*file) for file in names.items()])
    long, skipped, short = (page.locator(".file", has_text=name) for name in names)
    expect(long.locator(".words")).to_have_text(HEARD)
    expect(short).to_contain_text("Waiting")
    double_click(page, button(skipped, "Cancel"))  # Try again takes its place
    expect(skipped).to_contain_text("Cancelled.")
    with page.expect_event("requestfailed"):  # on which Serve cancels the work
        button(long, "Cancel").press("Enter")
    expect(long).to_contain_text("Cancelled. The text so far is kept.")
    expect(button(long, "Try again")).to_be_focused()
    expect(button(long, "Save SRT")).to_be_hidden()
    expect(button(short, "Save SRT")).to_be_visible()
    assert len(models.transcriptions) == 2

    models.windows_allowed = math.inf
    button(long, "Try again").click()
    expect(long.locator(".words p")).to_have_text([HEARD] * 3)


def test_failures_are_explained_and_stop_no_other_file(serve, visit, models):
    page = visit(serve(limits={"audio_seconds": 15}))
    notes = page.locator(".failed .note:visible")
    page.evaluate(DROP)  # on another tab
    expect(page.locator(".file h2")).to_have_text("<b>.mp3")
    expect(notes).to_contain_text("No sound could be read from this file")

    models.windows_allowed = 1
    page.locator("#file").set_input_files([recording(windows=3), recording(windows=2)])
    expect(page.locator(".file .words").first).to_have_text(HEARD)
    models.failure = StageFailed("the thinker raised")
    reasons = ["Something went wrong on the server", "longer or larger than", "No sound"]
    expect(notes).to_contain_text(reasons)
    assert "file:" not in page.locator("#transcripts").inner_text()
    photograph(page, "failures")
