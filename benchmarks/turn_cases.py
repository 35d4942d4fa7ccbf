"""Finished turns, and turns with a pause in them: from recordings, and spoken by Piper."""

import json
import zlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path

import numpy as np

from benchmarks.cuts import ROOM_NOISE, SNAP, quietest
from omni_ray.api.realtime.input.turns import TurnEvent, VadTurnDetector
from omni_ray.api.schemas.session import TurnDetection
from omni_ray.cli.bench.material import read_folder
from omni_ray.cli.reference_models import ASR_RATE
from omni_ray.media.resample import resampled
from omni_ray.media.vad import StreamingVad, levelled
from omni_ray.messages import AudioInput, TextInput, TranscribeOptions, WordTime
from omni_ray.payload import Array
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime.streams import stream_of

PAUSES_PER_CLIP = 2
OWN_PAUSES = "English, at the speaker's own pauses"
LONGEST_CLIP = 30  # seconds
FADE = ASR_RATE // 100  # so that a cut makes no click
SENTENCE_MARKS = tuple(".?!。？！")
# A bar is a pause. Piper speaks each side alone, so the first sounds as final as any sentence.
CALLS = (
    *("Yes.", "No.", "Tuesday.", "Bye.", "Okay.", "Thank you.", "Sure.", "Hello?", "Seven."),
    *("Yes, please.", "No, thanks.", "That's all.", "I think so.", "Yes, I do.", "Yes, it is."),
    *("Tomorrow at three.", "Two people.", "My name is Sarah Miller.", "It's for my mother."),
    *("Who am I speaking to?", "What is this charge for?", "Where are you calling from?"),
    *("What was that about?", "Which account should I pay with?", "Can you repeat that?"),
    *("Do you know where it is?", "What time do you close?", "How much is it?", "I can't log in."),
    *("I'd like to book a table for two.", "I want to cancel my order.", "Please hold on."),
    *("My card was charged twice.", "Can I speak to a person?", "The internet is down again."),
    *("My number is four one five, five five five, two six seven one.", "I would like that."),
    *("The zip code is nine four one one zero.", "I don't know.", "Sorry, what did you say?"),
    *("My number is | five five five, two six seven one.", "My name is | Sarah Miller."),
    *("My number is four one five | five five five, two six seven one.", "Um | let me think."),
    *("You can call me on two one two, five five five | oh one four two.", "Well | I am not sure."),
    *("I'd like to | book a table.", "I want a large pizza and | a salad.", "So | what now?"),
    *("I was wondering if | you are open today.", "Can you tell me the | opening hours?"),
    *("I'm calling because | my order is late.", "It was, uh | last Tuesday.", "I need | a taxi."),
    *("The address is | twelve Baker Street.", "Could you | check my balance?"),
    *("I tried that, but | it did not work.", "Either Monday or | Tuesday.", "I think | it's red."),
    *("I have a problem with my | router.", "Please send it to | my office.", "Is there | a fee?"),
    *(
        "I'd like a flight from | Boston.",
        "The thing is | I lost the receipt.",
        "Do you have | it?",
    ),
    *("My order number is, um | seven seven two.", "I'm looking for | a blue jacket."),
    *("Yes, and | one more thing.", "What about | Friday?", "Let me see | it was in March."),
    *("The card number is four two four two | four two four two.", "It says that | it is locked."),
    *("When I open the app | it crashes.", "I ordered a | lamp.", "Can I get | a refund?"),
    *("My email is john at | example dot com.", "We will be | six people.", "Actually | no."),
    *("I would like to change | my address.", "How much does | delivery cost?"),
)


@dataclass(frozen=True)
class TurnCase:
    group: str
    held_out: bool  # from tuning
    text: str  # up to the silence
    before: Array
    after: Array | None = None  # None if the turn is finished

    @property
    def finished(self) -> bool:
        return self.after is None

    def audio(self, pause_seconds: float) -> Array:
        """With faint noise in the pause, as a room has."""
        noise = np.random.default_rng(0).normal(0, ROOM_NOISE, int(pause_seconds * ASR_RATE))
        after = noise[:0] if self.after is None else _faded(self.after[::-1])[::-1]
        return np.concatenate([_faded(self.before), noise, after], dtype=np.float32)


async def recorded_cases(folder: Path, pipeline: Pipeline) -> AsyncIterator[TurnCase]:
    """Each clip whole, and paused at random in a sentence. Every other speaker is held out."""
    clips, speakers = read_folder(folder), _speakers(folder)
    held_out = sorted(set(speakers))[1::2]
    for clip, speaker in zip(clips, speakers, strict=True):
        if clip.seconds > LONGEST_CLIP or _stops_in_mid_sentence(clip.text):
            continue
        group = "English" if clip.language == "en" else "Other languages"
        audio = levelled(clip.audio)
        words = await _timed_words(pipeline, audio, clip.language)
        yield TurnCase(group, speaker in held_out, "".join(w.word for w in words), audio)
        rng = np.random.default_rng(zlib.crc32(clip.name.encode()))
        cuts = [(group, cut) for cut in rng.permutation(_word_gaps(audio, words))[:PAUSES_PER_CLIP]]
        if clip.language == "en":
            cuts += [(OWN_PAUSES, cut) for cut in rng.permutation(_own_pauses(audio, words))[:1]]
        for group, cut in cuts:
            text = _text_before(words, cut)
            yield TurnCase(group, speaker in held_out, text, audio[:cut], audio[cut:])


async def spoken_cases(pipeline: Pipeline) -> AsyncIterator[TurnCase]:
    """`CALLS` in two voices. Every other text is held out."""
    for (number, line), voice in product(enumerate(CALLS), pipeline.spec("speak").voices[:2]):
        texts = line.split(" | ")
        sides = [await _spoken(pipeline, text, voice) for text in texts]
        yield TurnCase("Piper's calls", bool(number % 2), texts[0], *sides)


def vad_events(audio: Array) -> list[TurnEvent]:
    """What a session's VAD finds, if no silence ends the turn."""
    detector = VadTurnDetector(StreamingVad().probabilities)
    return list(detector.detect(audio, 0, TurnDetection(silence_duration_ms=10_000)))


def _speakers(folder: Path) -> list[str]:
    """Each clip's `speaker` in the manifest, or else its file's name."""
    lines = (folder / "manifest.jsonl").read_bytes().splitlines()
    entries = [json.loads(line) for line in lines if line.strip()]
    return [str(entry.get("speaker") or entry["file"]) for entry in entries]


def _stops_in_mid_sentence(text: str) -> bool:
    """A transcript in one case throughout may have lost its punctuation, so it needs none."""
    is_mixed_case = text not in (text.lower(), text.upper())
    return text.endswith(",") or (is_mixed_case and not text.endswith(SENTENCE_MARKS))


def _word_gaps(audio: Array, words: Sequence[WordTime]) -> list[int]:
    return [
        quietest(audio, (word.end + following.start) / 2)
        for word, following in pairwise(words)
        if not _ends_sentence(word.word)
    ]


def _own_pauses(audio: Array, words: Sequence[WordTime]) -> list[int]:
    """Where the speaker paused within a sentence. Unlike a cut, these have a pause's prosody."""
    events = pairwise(vad_events(audio))
    cuts = [event.position for event, following in events if following.kind == "resumed"]
    whole = _text_before(words, len(audio))
    texts = {cut: _text_before(words, cut) for cut in cuts}
    return [cut for cut in cuts if texts[cut] not in ("", whole) and not _ends_sentence(texts[cut])]


def _text_before(words: Sequence[WordTime], cut: int) -> str:
    """By the words' ends, since a word's start may include the pause before it."""
    return "".join(word.word for word in words if word.end < cut / ASR_RATE + SNAP)


def _ends_sentence(text: str) -> bool:
    return text.rstrip("\"'”").endswith(SENTENCE_MARKS)


async def _timed_words(pipeline: Pipeline, audio: Array, language: str) -> list[WordTime]:
    window = stream_of([AudioInput(audio=audio, sample_rate=ASR_RATE)])
    chunks = pipeline.transcribe(Job(), window, TranscribeOptions(language=language, words=True))
    return [word async for chunk in chunks for word in chunk.words or ()]


async def _spoken(pipeline: Pipeline, text: str, voice: str) -> Array:
    stream = pipeline.speak(Job(seed=1), stream_of([TextInput(text=text)]), Voice(voice))
    chunks = [chunk async for chunk in stream]
    audio = np.concatenate([chunk.audio for chunk in chunks])
    audio = levelled(resampled(audio, chunks[0].sample_rate, ASR_RATE))
    loud = np.flatnonzero(np.abs(audio) > 10 * ROOM_NOISE)
    return audio[loud[0] : loud[-1] + FADE]  # its own silences would lengthen the pause


def _faded(audio: Array) -> Array:
    faded: Array = audio * np.minimum(np.arange(len(audio), 0, -1) / FADE, 1)
    return faded
