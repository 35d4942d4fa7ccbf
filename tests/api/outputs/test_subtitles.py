import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.api.outputs.subtitles import cues_of, segments_of, srt, vtt
from omni_ray.api.outputs.transcript import TranscriptOutput
from omni_ray.api.schemas.transcription import TranscriptionOptions
from omni_ray.messages import TranscribeOptions, TranscriptChunk
from omni_ray.pipeline.timed_text import with_word_times
from omni_ray.text.line_breaks import width


def window(text, language="en", start=0.0, pace=16, **fields):
    end = start + width(text) / pace
    return TranscriptChunk(text=text, language=language, start=start, end=end, **fields)


def shown(*windows):
    """The lines of each cue."""
    return [cue.split("\n")[2:] for cue in srt(cues_of(windows)).split("\n\n")[:-1]]


@pytest.mark.parametrize(
    ("language", "cues"),
    [
        ("en", [["It fits on one line."], ["So does this."]]),
        ("en", [["When the rain stopped,", "we walked down to the harbour."]]),
        ("en", [["We had meant to leave early", "but the car would not start."]]),
        ("en", [["She left the heavy brown parcel", "on the kitchen table."]]),
        ("en", [["The letter that came", "for Dr. Mary Smith was lost."]]),
        (
            "en",
            [
                ["If you have any questions", "about your latest bill,"],
                ["please stay on the line", "and somebody will help you."],
            ],
        ),
        ("en", [["The new bridge opened in 1975", "after seven years of building work."]]),
        ("de", [["Wir bleiben heute zu Hause", "und warten auf den Techniker."]]),
        ("fr", [["Est-ce que vous viendrez demain", "avec toute la famille ?"]]),
        ("zh", [["今天早上的天气非常好，", "我们一起去公园里散步吧。"]]),
        ("ja", [["明日の朝は新しいレストランで", "コーヒーを飲みましょう。"]]),
    ],
)
def test_lines_break_where_a_subtitler_would(language, cues):
    joiner = "" if language in ("zh", "ja") else " "
    text = joiner.join(line for cue in cues for line in cue)
    assert shown(window(text, language)) == cues
    assert shown(window(text, language=None)) == cues  # as from a model that names none


def test_a_translation_breaks_as_english_does():
    lines = ["The cave is found", "on the top of one of the mountains."]
    fields, options = TranscriptionOptions(response_format="srt"), TranscribeOptions(translate=True)
    output = TranscriptOutput(fields, options, 4, {"de": "german"}, speakers=False)
    cue = output.response([window(" ".join(lines), "de")]).body.decode()
    assert cue.splitlines()[2:4] == lines


VOCABULARY = "the a of and to which rain sea, Smith Dr. 25 responsibilities end. Oh? 天气 。 é"
WORDS = st.sampled_from(VOCABULARY.split())


@given(
    st.lists(WORDS, min_size=1, max_size=120), st.integers(3, 25), st.sampled_from([None, "Ann"])
)
def test_any_speech_fits_two_lines_and_keeps_its_words(words, pace, speaker):
    spoken = window(" " + " ".join(words), pace=pace, speaker=speaker)
    cues, segments = shown(spoken), cues_of([spoken])
    assert all(1 <= len(cue) <= 2 and max(map(width, cue)) <= 42 for cue in cues)
    text = "".join("".join(cue).removeprefix("Ann: ") for cue in cues)
    assert text.replace(" ", "") == "".join(words)
    assert all(segment.end - segment.start <= 8.01 for segment in segments)
    assert segments == segments_of([with_word_times(spoken)], 0)


def test_a_word_wider_than_a_line_stays_whole():
    assert shown(window(f"See {'x' * 90} now", pace=50)) == [["See"], ["x" * 90], ["now"]]


def test_a_segment_that_is_too_long_for_a_cue_still_wraps():
    (segment,) = segments_of([window("word " * 30)], 0)
    lines = srt([segment]).split("\n")[2:-2]
    assert [len(line.split()) for line in lines] == [8, 8, 8, 6]


def test_overlapping_channels_appear_in_order_of_time():
    long = window(
        "If you have any questions about your latest bill, please stay on the line today."
    )
    long = replace(long, end=12)
    cues = cues_of([long, window(" Okay.", start=1)])
    assert [cue.text.split()[0] for cue in cues] == ["If", "Okay.", "please"]


def test_a_speaker_is_a_label_or_a_voice_and_stays_text():
    cues = cues_of([window("Hello.", speaker="<b> & -->")])
    assert srt(cues).endswith("\n<b> & →: Hello.\n\n")
    assert re.search(r"\n<v &lt;b&gt; &amp; --&gt;>Hello.\n\n$", vtt(cues))
