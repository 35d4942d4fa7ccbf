"""Echo cancellation on simulated calls: with real speech, and then its bookkeeping."""

import asyncio
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.acoustics import RATE, EchoPath, mixed, speech_frames, without_echo
from benchmarks.cuts import transcribed
from omni_ray.media.blocks import BLOCK, BlockStream
from omni_ray.media.echo import EchoRemover
from omni_ray.media.playback import PlaybackTimeline
from omni_ray.media.resample import resampled
from omni_ray.media.vad import FRAME, levelled
from omni_ray.messages import TextInput
from omni_ray.pipeline import Job, Voice
from omni_ray.runtime.streams import stream_of
from tests.support import VOICES, words


@pytest.fixture(scope="module")
def speech(pipeline):
    async def say(text):
        stream = pipeline.speak(Job(seed=1), stream_of([TextInput(text=text)]), Voice(VOICES[0]))
        chunks = [chunk async for chunk in stream]
        audio = np.concatenate([chunk.audio for chunk in chunks])
        return levelled(resampled(audio, chunks[0].sample_rate, RATE))

    texts = {
        "answer": "The committee will meet again on Thursday to review the plans.",
        "question": "Can you explain how a bicycle stays upright?",
        "stop": "Stop talking, please.",
    }
    return {name: asyncio.run(say(text)) for name, text in texts.items()}


def seconds_of_speech(audio):
    return speech_frames(audio).sum() * FRAME / RATE


def chatter(seconds, seed=0):
    """Noise that swells like syllables, for tests that need no model."""
    times = np.arange(int(seconds * RATE)) / RATE
    noise = np.random.default_rng(seed).normal(0, 0.1, len(times))
    return (noise * np.sin(2 * np.pi * 3 * times) ** 2).astype(np.float32)


def decibels(audio, reference):
    return 10 * np.log10(audio.var() / reference.var() + 1e-12)


@pytest.mark.parametrize(
    ("path", "delay"),
    [
        (EchoPath(0), 0.02),
        (EchoPath(-10, mu_law=True), 0.3),
        (EchoPath(-10, drive=4, drift=1e-4), 0.5),
        (EchoPath(-30), 0.8),
    ],
)
def test_an_echo_is_found_at_once_and_the_vad_hears_little_of_it(speech, path, delay):
    rng, answers = np.random.default_rng(0), [(0.2, speech["answer"]), (5, speech["question"])]
    echo = path.echo(answers, delay, 9, rng)
    microphone = path.recorded(echo, rng)
    clean, found_at = without_echo(microphone, answers, rng)
    assert found_at - np.argmax(abs(echo) > abs(echo).max() / 20) / RATE < 0.25
    assert seconds_of_speech(clean.for_vad) < 0.6 < 3 < seconds_of_speech(microphone)


def test_stop_is_heard_over_an_echo_as_loud(speech, pipeline):
    rng, answers, path = np.random.default_rng(0), [(0, speech["answer"])], EchoPath(0)
    sound = path.echo(answers, 0.2, 3.8, rng) + mixed([(2, speech["stop"])], 3.8)
    clean, _ = without_echo(path.recorded(sound, rng), answers, rng)
    assert speech_frames(clean.for_vad)[2 * RATE // FRAME :][:10].sum() >= 2
    transcript = asyncio.run(transcribed(pipeline, clean.for_asr[int(1.7 * RATE) :]))
    assert words(transcript.text) == ["stop", "talking", "please"]


@pytest.mark.parametrize("start", [0, 0.4, 1.1])
def test_the_same_voice_saying_other_words_passes_untouched(speech, start):
    rng = np.random.default_rng(0)
    microphone = mixed([(start, speech["question"])], 4)
    clean, found_at = without_echo(microphone, [(0, speech["answer"])], rng)
    assert found_at is None
    assert np.array_equal(clean.for_asr, microphone) and np.array_equal(clean.for_vad, microphone)


@pytest.mark.parametrize("packet", [77, 1600, RATE])
def test_packets_of_any_size_are_cancelled_and_positions_hold(packet):
    rng, answers, caller = np.random.default_rng(0), [(0.5, chatter(2))], chatter(0.5, seed=1)
    microphone = EchoPath(-6).echo(answers, 0.1, 5, rng) + mixed([(4, caller)], 5)
    clean, _ = without_echo(microphone, answers, rng, packet)
    assert len(clean.for_asr) == len(clean.for_vad) == len(microphone)
    assert decibels(clean.for_asr[2 * RATE : 3 * RATE], microphone[2 * RATE : 3 * RATE]) < -15
    assert np.allclose(clean.for_asr[4 * RATE + BLOCK :][: len(caller)], caller, atol=1e-5)


def removed(microphone, answer, arrival):
    """The microphone's 0.1 s packets, each arriving at `arrival(its end)`, for ASR."""
    remover, size = EchoRemover(), RATE // 10
    remover.play(answer, RATE, 0, 0)
    ends = range(size, len(microphone) + 1, size)
    return np.concatenate([remover.process(microphone[e - size : e], arrival(e))[0] for e in ends])


def test_input_that_stalls_and_comes_in_a_burst_stays_in_step():
    answer = chatter(4)
    echo = mixed([(0.2, answer / 2)], 4)
    clean = removed(echo, answer, lambda end: 3 * RATE if RATE < end < 3 * RATE else end)
    assert decibels(clean[RATE:], echo[RATE:]) < -20


def test_cancelling_ends_when_the_echo_does():
    answer, caller = chatter(8), chatter(1, seed=1)
    microphone = mixed([(0.1, answer[:RATE] / 2), (7, caller)], 8)
    clean = removed(microphone, answer, lambda end: end)
    assert np.array_equal(clean[7 * RATE + BLOCK :], caller[:-BLOCK])


def test_the_timeline_joins_pieces_keeps_gaps_and_drops_what_was_not_played():
    timeline, audio = PlaybackTimeline(), chatter(1)
    wide = resampled(audio, RATE, 24_000)
    for start in range(0, 24_000, 1000):
        timeline.add(wide[start : start + 1000], 24_000, round(start / 1.5))
    timeline.add(audio, RATE, 2 * RATE)
    timeline.drop_before(100)
    timeline.drop_after(2 * RATE + 4000)
    expected = mixed([(0, resampled(wide, 24_000, RATE)), (2, audio[:4000])], 3)
    assert np.allclose(timeline.read(100, 3 * RATE), expected[100:], atol=1e-3)
    timeline.drop_before(3 * RATE)
    assert not timeline


@pytest.mark.parametrize(("real_time", "megabytes"), [(True, 1), (False, 12)])
def test_memory_is_bounded_for_a_client_that_only_listens(real_time, megabytes):
    remover, second = EchoRemover(), chatter(1)
    tracemalloc.start()
    for start in range(0, 1000 * RATE, RATE):
        remover.play(second, RATE, start, now=start * real_time)
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used < megabytes * 1e6


@given(st.lists(st.integers(0, 500), min_size=1, max_size=8))
def test_a_block_stream_is_one_block_late_however_it_is_fed(sizes):
    def process(audio):
        assert audio.shape[1] % BLOCK == 0
        return -audio

    stream, audio = BlockStream(process, 1), np.arange(sum(sizes), dtype=np.float32)[None]
    pieces = [stream.feed(piece) for piece in np.split(audio, np.cumsum(sizes)[:-1], axis=1)]
    assert [piece.shape[1] for piece in pieces] == sizes
    assert np.array_equal(np.hstack(pieces)[0], np.pad(-audio[0], (BLOCK, 0))[: sum(sizes)])
