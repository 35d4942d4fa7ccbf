"""The gateway's checks of a transcript, with a scripted model that has Whisper's faults."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.media.phrases import FRAME_SECONDS
from omni_ray.media.vad import FRAME
from omni_ray.media.windows import parts_of
from omni_ray.messages import (
    AudioInput,
    TranscribeOptions,
    TranscriptChunk,
    UtteranceLanguage,
    WindowEvidence,
    WordTime,
)
from omni_ray.pipeline.review import reviewed
from omni_ray.pipeline.review.coverage import cuts_near
from omni_ray.pipeline.review.languages import MOST_HELD
from omni_ray.pipeline.review.noise import is_speech
from omni_ray.runtime.streams import numbered, stream_of
from tests.scripted import collect

WORD_SECONDS = 0.32


@dataclass
class Said:
    name: str  # each of its words
    start: float
    seconds: float
    language: str = "en"
    guess: tuple[str, float] | None = None  # what the detector makes of it, if that is not sure
    is_skipped: bool = False  # when its window has other speech too
    vad: float = 1.0
    needs_prompt: bool = False  # a sound, to which the model puts words only then

    @property
    def times(self):
        return np.arange(self.start, self.start + self.seconds - 0.01, WORD_SECONDS)


class Listener:
    """Writes `name` for each word in the speech's own language, and `name:xx` in another."""

    def __init__(self, *said, longest=30.0, locates=True):
        self.said, self.longest, self.locates, self.tries = said, longest, locates, []

    async def __call__(self, windows, options):
        async for number, window in numbered(windows, 0):
            self.tries.append(options)
            yield replace(self.hear(window, options), offset=number, consumed=number + 1)

    def hear(self, window, options):
        start, end = window.start, window.start + len(window.audio) / window.sample_rate
        said = [each for each in self.said if np.any((each.times >= start) & (each.times < end))]
        guesses = [each.guess or (each.language, 0.99) for each in said]
        language, probability = (options.language, None) if options.language else guesses[0]
        kept = [
            each
            for each in said
            if not (each.is_skipped and len(said) > 1) and f"{each.name}." not in options.prompt
            if options.prompt or not each.needs_prompt
        ]
        words = [
            (time - start, each.name + ("" if each.language == language else f":{language}"))
            for each in kept
            for time in each.times
            if start <= time < end and end - start <= self.longest
        ]
        utterances = [
            UtteranceLanguage(start=each.start - start, end=0, language=code, probability=sure)
            for each, (code, sure) in zip(said, guesses, strict=True)
            if not options.language
        ]
        heard_at = np.array([time for time, _ in words]) if self.locates else None
        timed = [WordTime(word=f" {word}", start=at, end=at, tokens=[0]) for at, word in words]
        text = "".join(each.word for each in timed)
        return TranscriptChunk(
            text=text,
            tokens=[0] * len(words),
            language=language,
            language_probability=probability,
            logprob=-0.8 if ":" in text else -0.2,
            no_speech=0.0 if options.prompt else 0.5,
            start=start,
            end=end,
            evidence=WindowEvidence(heard_at=heard_at, words=timed, utterances=utterances),
        )

    def window(self, start, end):
        times = np.arange(start, end, FRAME_SECONDS)
        speech = np.zeros(len(times))
        for each in self.said:
            speech[(times >= each.start) & (times < each.start + each.seconds)] = each.vad
        audio = np.zeros(len(times) * FRAME, "f4")
        return AudioInput(audio=audio, sample_rate=16_000, start=start, speech=speech)

    async def chunks(self, spans, **options):
        windows = stream_of([self.window(*span) for span in spans])
        return await collect(reviewed(self, windows, TranscribeOptions(**options)))

    async def words(self, *spans, **options):
        """With a window for each thing said, unless `spans` are given."""
        spans = spans or [(it.start - 0.5, it.start + it.seconds + 0.5) for it in self.said]
        return "".join(chunk.text for chunk in await self.chunks(spans, **options)).split()

    @property
    def truth(self):
        return [each.name for each in self.said for _ in each.times]


async def test_a_whole_transcript_is_made_once():
    model = Listener(Said("a", 1, 5), Said("b", 6.5, 0.5), Said("c", 9, 8))
    (chunk,) = await model.chunks([(0, 18)])
    assert (chunk.text.split(), chunk.evidence, len(model.tries)) == (model.truth, None, 1)


@pytest.mark.parametrize("skipped", range(3))
@pytest.mark.parametrize("seconds", [0.5, 6])
async def test_a_skipped_sentence_is_recovered_once_and_in_its_place(skipped, seconds):
    said, start = [], 1.0
    for number, name in enumerate("abc"):
        is_skipped = number == skipped
        said.append(Said(name, start, seconds if is_skipped else 5, is_skipped=is_skipped))
        start += said[-1].seconds + 0.4
    model = Listener(*said)
    assert await model.words((0, start)) == model.truth
    assert len(model.tries) == 2  # the rest of the window is not decoded again


@pytest.mark.parametrize("locates", [True, False])
@pytest.mark.parametrize("longest", [29, 10])
async def test_an_empty_window_is_tried_in_shorter_parts(locates, longest):
    said = [Said(name, 7.4 * n, 7) for n, name in enumerate("abcd")]
    model = Listener(*said, longest=longest, locates=locates)
    assert await model.words((0, 30)) == model.truth


async def test_a_window_that_stays_empty_is_given_up():
    model = Listener(Said("a", 0, 30), longest=0)
    assert await model.words((0, 30)) == []
    assert len(model.tries) == 7


@pytest.mark.parametrize("prompt", ["Zorblat a.", "Zorblat b.", "Zorblat a. b."])
async def test_a_prompt_hides_no_speech_and_keeps_its_names(prompt):
    model = Listener(Said("a", 1, 3), Said("b", 4.5, 3))
    assert await model.words((0, 8), prompt=prompt) == model.truth
    assert all("Zorblat" in options.prompt for options in model.tries)


@pytest.mark.parametrize("prompt", ["", "Acme"])
async def test_a_sound_has_no_words(prompt):
    model = Listener(Said("woo", 1, 1, vad=0.8), Said("a", 6, 0.3), Said("music", 10, 9, vad=0.6))
    assert await model.words(prompt=prompt) == ["a"]


@pytest.mark.parametrize(("needs_prompt", "added"), [(True, 0), (False, 9)])
async def test_a_prompt_adds_no_words_around_speech_but_faint_words_stay(needs_prompt, added):
    faint = [Said("x", start, 0.7, vad=0.8, needs_prompt=needs_prompt) for start in (1, 9, 17)]
    model = Listener(*sorted([*faint, Said("a", 4, 3), Said("b", 12, 3)], key=lambda it: it.start))
    words = await model.words((0, 19), prompt="Acme")
    assert [words.count(name) for name in "abx"] == [10, 10, added]


@pytest.mark.parametrize(
    ("text", "logprob", "no_speech", "frames", "expected"),
    [
        (" Music", -1.9, 0.3, {0.6: 12, 0.96: 3}, False),
        (" Music", -1.9, 0.3, {0.6: 2, 0.995: 10}, True),
        (" Woo! Woo!", -0.6, 0.4, {0.6: 30, 0.96: 8}, False),
        (" Six.", -1.1, 0.5, {0.6: 2, 0.96: 5}, True),
        (" Right", -1.0, 0.3, {0.7: 14, 0.97: 3, 0.997: 3}, True),
        (" Eight.", -0.4, 0.1, {0.6: 2, 0.92: 3}, True),
        (" Thanks for watching!", -0.3, 0.0, {0.7: 5}, False),
        (" And so my fellow", -0.7, 0.3, {0.8: 44}, True),
        (" ...", -0.2, 0.1, {1.0: 30}, False),
    ],
)
def test_the_vad_and_the_model_both_have_a_say(text, logprob, no_speech, frames, expected):
    chunk = TranscriptChunk(text=text, logprob=logprob, no_speech=no_speech)
    assert is_speech(chunk, np.repeat(list(frames), list(frames.values()))) == expected


@pytest.mark.parametrize("pause", [0.5, 4])
async def test_each_language_is_written_in_itself(pause):
    codes = ["en", "de", "fr", "en"]
    model = Listener(*(Said(code, 1 + n * (3 + pause), 3, code) for n, code in enumerate(codes)))
    chunks = await model.chunks([(0, 26)])
    assert "".join(chunk.text for chunk in chunks).split() == model.truth
    assert [chunk.language for chunk in chunks] == codes


@pytest.mark.parametrize("guess", [("en", 0.9), ("nl", 0.4)])
@pytest.mark.parametrize("place", range(3))
async def test_a_word_takes_the_language_around_it(guess, place):
    said = [Said("satz", 1 + 10 * n, 5, "de") for n in range(3)]
    said[place] = replace(said[place], name="ja", seconds=0.4, guess=guess)
    model = Listener(*said)
    assert await model.words() == model.truth


async def test_an_accent_does_not_change_the_language():
    model = Listener(Said("a", 1, 5), Said("b", 10, 9, guess=("nl", 0.95)))
    assert await model.words() == model.truth


async def test_a_given_language_rules():
    model = Listener(Said("a", 1, 0.3), Said("b", 6, 0.3, "de"))
    assert await model.words(language="de") == ["a:de", "b"]
    assert len(model.tries) == 2


async def test_text_waits_only_so_long_for_its_language():
    model = Listener(*(Said("a", 1 + 4 * n, 0.3, guess=("en", 0.1)) for n in range(40)))
    windows = stream_of([model.window(4 * n, 4 * n + 2) for n in range(40)])
    chunks = reviewed(model, windows, TranscribeOptions())
    await anext(chunks)
    await chunks.aclose()
    assert MOST_HELD <= len(model.tries) < 2 * MOST_HELD


@given(st.lists(st.integers(1, 200), min_size=1, max_size=9), st.lists(st.floats(0, 1)))
def test_a_windows_parts_hold_all_of_it_and_each_has_speech(lengths, places):
    speech = np.repeat(np.arange(len(lengths)) % 2 * 0.9, lengths)
    window = AudioInput(audio=np.zeros(len(speech) * FRAME - 7), sample_rate=16_000, speech=speech)
    cuts = cuts_near(speech, [round(place * len(speech)) for place in places])
    parts = parts_of(window, cuts)
    assert sum(len(part.audio) for part in parts) == len(window.audio)
    assert [part.start for part in parts] == pytest.approx(np.array([0, *cuts]) * FRAME_SECONDS)
    assert not cuts or all(part.speech.any() for part in parts)
