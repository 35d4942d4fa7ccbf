"""What `noise_reduction` does to the VAD, and what it would do to Whisper, which is spared it."""

import argparse
import asyncio
from collections.abc import Sequence
from pathlib import Path

import jiwer
import numpy as np

from benchmarks.acoustics import HISS, RATE, Rng, pink_noise, reverberated, speech_frames
from benchmarks.cuts import asr_pipeline, transcribed
from benchmarks.short_cuts import normalised
from omni_ray.api.realtime.input.cleaning import NOISE_LEVELS
from omni_ray.api.realtime.input.turns import VadTurnDetector
from omni_ray.api.schemas.session import TurnDetection
from omni_ray.cli.bench.material import Clip, lasting, read_folder
from omni_ray.cli.reference_models import MODELS
from omni_ray.media.noise import NoiseReducer
from omni_ray.media.vad import StreamingVad, levelled
from omni_ray.payload import Array

SETTLING, PADDING = 2 * RATE, 3 * RATE // 10  # of noise before the speech; of it, for Whisper
NOISE_SECONDS = 120


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips, with a manifest.jsonl")
    english = [clip for clip in read_folder(parser.parse_args().folder) if clip.language == "en"]
    clips, rng = lasting(english, (1, 8)), np.random.default_rng(0)
    said = [normalised(clip.text) for clip in clips]
    pipeline = asr_pipeline(model=MODELS["asr"])
    settings = [None, *NOISE_LEVELS]

    def word_errors(sounds: Sequence[Array], setting: str | None) -> str:
        turns = (reduced(sound, setting)[SETTLING - PADDING :] for sound in sounds)
        heard = [normalised(asyncio.run(transcribed(pipeline, turn)).text) for turn in turns]
        return f"{jiwer.wer(said, heard):.1%}"

    def show(name: str, cells: Sequence[object]) -> None:
        print(f"| {name} |", *(f"{cell} |" for cell in cells), flush=True)

    print(f"{len(clips)} clips, {len(' '.join(said).split())} words\n")
    show("", ["Off", *NOISE_LEVELS])
    print("|---" * (1 + len(settings)) + "|")
    for name, ratio_db in (("clean", None), ("5 dB above a fan", 5)):
        sounds = [noisy(clip, ratio_db, rng) for clip in clips]
        show(f"Word errors, {name}", [word_errors(sounds, setting) for setting in settings])
    faint = np.concatenate([noisy(clip, -5, rng) for clip in clips])
    spoken = speech_frames(np.concatenate([noisy(clip, None, rng) for clip in clips]))
    shares = [f"{speech_frames(reduced(faint, s))[spoken].mean():.0%}" for s in settings]
    show("Speech that the VAD finds, 5 dB below a fan", shares)
    fan = pink_noise(NOISE_SECONDS * RATE, rng)
    for name, noise in (("a fan", 0.03 * fan), ("a crowd", 0.005 * (fan + babble(english, rng)))):
        starts = [false_starts(reduced(noise, setting)) for setting in settings]
        show(f"False starts in {NOISE_SECONDS} s of {name}", starts)


def reduced(audio: Array, setting: str | None) -> Array:
    return NoiseReducer(NOISE_LEVELS[setting]).process(audio) if setting else audio


def noisy(clip: Clip, ratio_db: float | None, rng: Rng) -> Array:
    speech = levelled(clip.audio)
    padded = np.pad(speech, (SETTLING, PADDING))
    level = HISS if ratio_db is None else speech.std() / 10 ** (ratio_db / 20)
    sound: Array = padded + np.float32(level) * pink_noise(len(padded), rng)
    return sound


def babble(clips: Sequence[Clip], rng: Rng, voices: int = 8) -> Array:
    """Far voices in a hall, with an RMS of 1."""
    speech = np.concatenate([levelled(clip.audio) for clip in clips])
    starts = rng.integers(len(speech), size=voices)
    crowd = np.sum([np.resize(np.roll(speech, at), NOISE_SECONDS * RATE) for at in starts], axis=0)
    crowd = reverberated(crowd, decay=0.5, direct_db=-5, rng=rng)
    scaled: Array = crowd / crowd.std()
    return scaled


def false_starts(noise: Array) -> int:
    events = VadTurnDetector(StreamingVad().probabilities).detect(noise, 0, TurnDetection())
    return sum(event.kind == "started" for event in events)


if __name__ == "__main__":
    main()
