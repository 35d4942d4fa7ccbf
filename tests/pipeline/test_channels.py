"""Merging channels' transcripts by time, and a stereo call from upload to text."""

import asyncio
from contextlib import aclosing
from itertools import count

import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.cli import reference_models
from omni_ray.errors import StageFailed
from omni_ray.messages import TranscriptChunk, WordTime
from omni_ray.pipeline.channels import merged_by_time
from omni_ray.pipeline.transcripts import joined_text
from omni_ray.runtime.streams import stream_of
from tests.media.recordings import RATE, delayed, muxed, placed
from tests.support import SENTENCES, sound_file, wer


def timed(*words):
    """A window of `(start, word)`, each 0.3 s long."""
    times = [WordTime(word=word, start=float(start), end=start + 0.3) for start, word in words]
    text = "".join(word for _, word in words)
    return TranscriptChunk(text=text, words=times, start=times[0].start, end=times[-1].end)


def untimed(start, text):
    return TranscriptChunk(text=text, start=float(start), end=start + 1.0)


def merged(*channels):
    async def collect():
        return [chunk async for chunk in merged_by_time([stream_of(each) for each in channels])]

    return asyncio.run(collect())


def test_sentences_stay_whole_and_come_in_order_of_their_start():
    a = timed((0, " How"), (0.4, " are"), (0.8, " you?"), (1.3, " Good."))
    b = timed((0.5, " Very"), (0.9, " well."), (5, " Bye."))
    assert joined_text(merged([a], [b])) == "How are you? Very well. Good. Bye."


def test_a_pause_gives_way_to_the_other_side_without_punctuation():
    a, b = timed((0, " one"), (0.4, " two"), (3, " four")), timed((1.5, " three"))
    assert joined_text(merged([a], [b])) == "one two three four"


def test_windows_without_word_times_are_merged_whole():
    a = [untimed(0, " One."), untimed(3, " "), untimed(4, " Three.")]
    assert [chunk.text for chunk in merged(a, [], [untimed(2, " Two.")])] == [
        " One.",
        " Two.",
        " Three.",
    ]


@pytest.mark.parametrize(
    ("first", "second", "text"),
    [
        (" Hello.", "你好。", "Hello. 你好。"),
        ("你好。", " Hello.", "你好。 Hello."),
        ("你好。", "再见。", "你好。再见。"),
        (" Yes", "No", "Yes No"),
    ],
)
def test_spacing_between_channels(first, second, text):
    chunks = merged([timed((0, first))], [timed((1, second))])
    assert joined_text(chunks) == text
    assert all(chunk.text == chunk.words[0].word for chunk in chunks)


WORDS = st.tuples(st.sampled_from([0, 0.3, 0.5, 2, 40]), st.sampled_from(["", "", ",", "."]))
CHANNELS = st.lists(st.lists(st.lists(WORDS, min_size=1, max_size=6), max_size=3), max_size=4)


@given(CHANNELS.filter(len))
def test_every_word_comes_once_and_in_its_channels_order(plan):
    channels = []
    for channel, windows in enumerate(plan):
        gaps = [gap for window in windows for gap, _ in window]
        starts, numbers = iter(np.cumsum(gaps, dtype=float).tolist()), count()
        channels.append(
            [
                timed(*((next(starts), f" {channel}w{next(numbers)}{mark}") for _, mark in window))
                for window in windows
            ]
        )
    chunks = merged(*channels)
    assert [chunk.start for chunk in chunks] == sorted(chunk.start for chunk in chunks)
    assert [chunk.offset for chunk in chunks] == list(range(len(chunks)))
    for channel, windows in enumerate(channels):
        own = [chunk for chunk in chunks if chunk.text.startswith(f" {channel}w")]
        assert joined_text(own) == joined_text(windows)


class Endless:
    """A channel with a window every so many seconds. It can fail after some."""

    def __init__(self, seconds, fails_after=None):
        self.seconds, self.fails_after, self.read, self.closed = seconds, fails_after, 0, False

    async def windows(self):
        try:
            while self.read != self.fails_after:
                self.read += 1
                yield untimed(self.read * self.seconds, " Word.")
            raise StageFailed("broken")
        finally:
            self.closed = True


async def test_it_reads_one_window_ahead_and_closes_every_channel():
    busy, late = Endless(1), Endless(600)
    async with aclosing(merged_by_time([busy.windows(), late.windows()])) as chunks:
        for _ in range(100):
            await anext(chunks)
        assert (busy.read, late.read) == (100, 1)
    assert busy.closed and late.closed


@pytest.mark.parametrize("after", [0, 2])
async def test_one_channels_error_ends_them_all(after):
    sound, broken = Endless(1), Endless(1, fails_after=after)
    with pytest.raises(StageFailed):
        async for _ in merged_by_time([sound.windows(), broken.windows()]):
            pass
    assert sound.closed


def test_a_call_with_overlap_and_echo_is_transcribed_in_turn(api):
    first, second, third = (reference_models.speak(text, RATE) / 2 for text in SENTENCES[:3])
    a, b = placed(8, (0, first), (4.8, third)), placed(8, (1.5, second))
    call = np.transpose([a + delayed(b, 0.1) / 5, b + delayed(a, 0.25) / 5])
    text = api.hear(sound_file(soxr.resample(call, RATE, 8000), 8000, subtype="ULAW")).text
    assert wer(" ".join(SENTENCES[:3]), text) <= 0.1


def test_a_screen_recording_whose_first_track_is_silent(api):
    speech = reference_models.speak(SENTENCES[0], RATE)
    assert wer(SENTENCES[0], api.hear(muxed([0 * speech, speech])).text) == 0
