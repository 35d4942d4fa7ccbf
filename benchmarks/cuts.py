"""Very short speech with known text: words cut from recordings, and answers spoken by Piper."""

import asyncio
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from string import punctuation

import numpy as np

from omni_ray.cli.bench.material import Clip, spread
from omni_ray.cli.reference_models import ASR_RATE, MODELS, speak, wav
from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.media.vad import levelled
from omni_ray.messages import AudioInput, TranscribeOptions, TranscriptChunk
from omni_ray.payload import Array
from omni_ray.pipeline import Job, Pipeline
from omni_ray.runtime.streams import stream_of

SHORTEST, LONGEST = 0.3, 1.5  # seconds
MOST_WORDS = 3
SNAP = 0.06  # seconds that a cut may move from a word's time, to a quieter place
ROOM_NOISE = 3e-4
ANSWERS = (
    "Yes. No. Why? Okay. Sure. Thanks. Hello? Right. Stop. Wait. Sorry? Please. Maybe. Never. "
    "Correct. Cancel. Help. What? When? Where? Who? How? Good. Fine. Great. Wrong. Yeah. Nope. "
    "Monday. Friday. Today. Tomorrow. Seven. Three. Nine. Twelve. Red. Blue. Small. Large. "
    "Refund. Agent. Again. Later. Both. Nothing. Exactly. Goodbye. Cash. Card. Home. Work. "
    "Next. Back. Done. Repeat. Perfect. Always. English. Delivery."
)


def short_cuts(recordings: Sequence[Clip], count: int, half: int) -> list[Clip]:
    """Seven in ten are from the recordings. Halves 0 and 1 share no recording and no answer."""
    english = [clip for clip in recordings if clip.language == "en" and clip.seconds <= 30]
    answers = spread(ANSWERS.split()[half::2], count * 3 // 10)
    pipeline = asr_pipeline(model=MODELS["asr"])
    phrases = [phrase for clip in english[half::2] for phrase in _phrases(pipeline, clip)]
    sounds = spread(phrases, count - len(answers))
    sounds += [(answer, speak(answer, ASR_RATE)) for answer in answers]
    rng, cuts = np.random.default_rng(half), []
    for number, (text, sound) in enumerate(sounds):
        audio = levelled(sound)
        if number % 2:  # with quiet on each side, as VAD leaves it
            room = max(int(LONGEST * ASR_RATE) - len(audio), 0)
            audio = np.pad(audio, rng.integers(room // 2 + 1, size=2))
            audio += rng.normal(0, ROOM_NOISE, len(audio)).astype(np.float32)
        cuts.append(Clip(f"{number:03}.wav", wav(audio, ASR_RATE), text, "en", audio))
    return cuts


def asr_pipeline(**options: str) -> Pipeline:
    """On one thread, so that CPU time includes no spin waits."""
    limits = {"stage_seconds": 3600}  # a busy machine takes minutes over a large model's window
    return load_pipeline(Args.model_validate({"asr": {**options, "threads": 1}, "limits": limits}))


async def transcribed(pipeline: Pipeline, audio: Array, words: bool = False) -> TranscriptChunk:
    """One window of English, with no VAD before it."""
    window = stream_of([AudioInput(audio=audio, sample_rate=ASR_RATE)])
    chunks = pipeline.transcribe(Job(), window, TranscribeOptions(language="en", words=words))
    (chunk,) = [chunk async for chunk in chunks]
    return chunk


def _phrases(pipeline: Pipeline, clip: Clip) -> Iterator[tuple[str, Array]]:
    """Runs of a few words, where the transcript confirms Whisper's words."""
    heard = asyncio.run(transcribed(pipeline, clip.audio, words=True)).words or ()
    said = [_plain(word) for word in clip.text.split()]
    matcher = SequenceMatcher(None, [_plain(word.word) for word in heard], said, autojunk=False)
    for first, _, size in matcher.get_matching_blocks():
        words = heard[first : first + size]
        while words:
            count = 1 + len(words) % MOST_WORDS
            run, words = words[:count], words[count:]
            start, end = (quietest(clip.audio, time) for time in (run[0].start, run[-1].end))
            if SHORTEST <= (end - start) / ASR_RATE <= LONGEST:
                yield " ".join(_plain(word.word) for word in run), clip.audio[start:end]
            words = words[1:]  # so that the next run has another length


def quietest(audio: Array, time: float) -> int:
    """The sample near this time around which 20 ms are quietest."""
    step = ASR_RATE // 100
    near = np.arange(time - SNAP, time + SNAP, step / ASR_RATE) * ASR_RATE
    places = near.astype(int).clip(step, len(audio) - step)
    return int(min(places, key=lambda at: np.square(audio[at - step : at + step]).sum()))


def _plain(word: str) -> str:
    return word.strip(f" {punctuation}").lower()
