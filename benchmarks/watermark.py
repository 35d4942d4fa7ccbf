"""How often the watermark is detected, and what it does to speech and to its latency.

python -m benchmarks.watermark FOLDER [--method METHOD] [--tts MODEL] [--voices VOICE ...]

A TTS model says the folder's English transcripts with and without the mark. The folder's own
recordings are the unmarked human speech.
"""

import argparse
import asyncio
import io
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from typing import NamedTuple, get_args

import numpy as np

from omni_ray.cli import reference_models
from omni_ray.cli.bench.material import read_folder
from omni_ray.config import Args, WatermarkConfig, WatermarkMethod
from omni_ray.in_process import load_pipeline
from omni_ray.media import raw
from omni_ray.media.encode import FORMATS, SAMPLE_RATE, AudioWriter, FormatName
from omni_ray.media.resample import resampled
from omni_ray.media.tempo import Tempo
from omni_ray.messages import TextInput
from omni_ray.payload import Array
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime.streams import stream_of
from omni_ray.text.wer import error_rate
from omni_ray.watermark import Watermark
from omni_ray.watermark.detection import WatermarkDetector, WatermarkVerdict, decoded, detect_in

PHONE_RATE = 8000


class Sound(NamedTuple):
    audio: Array
    rate: int


class Line(NamedTuple):
    text: str
    voice: str


@dataclass(frozen=True)
class Speech:
    sound: Sound
    first_audio_seconds: float
    cpu_seconds: float


def encoded(sound: Sound, name: FormatName = "wav", rate: int = SAMPLE_RATE) -> bytes:
    """The file that the server would send. Headerless PCM gets a WAV header."""
    if name == "pcm":
        return reference_models.wav(raw.unpack(_written(sound, name, rate)), rate)
    return _written(sound, name, rate)


def _written(sound: Sound, name: FormatName, rate: int) -> bytes:
    writer = AudioWriter(file := io.BytesIO(), name, rate)
    writer.write(*sound)
    writer.finish()
    return file.getvalue()


def by_phone(sound: Sound, law: raw.RawFormat) -> bytes:
    narrow = resampled(*sound, PHONE_RATE)
    return reference_models.wav(raw.unpack(raw.pack(narrow, law), law), PHONE_RATE)


def stretched(sound: Sound, speed: float) -> bytes:
    tempo = Tempo(speed, sound.rate)
    return encoded(Sound(np.concatenate([tempo.feed(sound.audio), tempo.feed(None)]), sound.rate))


def replayed(sound: Sound, speed: float) -> bytes:
    """Played faster or slower, which changes the pitch too."""
    return encoded(Sound(sound.audio, round(sound.rate * speed)))


def noisy(sound: Sound, ratio_db: float) -> bytes:
    noise = np.random.default_rng(0).standard_normal(len(sound.audio), np.float32)
    level = sound.audio.std() * 10 ** (-ratio_db / 20)
    return encoded(Sound(sound.audio + level * noise, sound.rate))


def middle_second(sound: Sound) -> bytes:
    start = max(len(sound.audio) - sound.rate, 0) // 2
    return encoded(Sound(sound.audio[start : start + sound.rate], sound.rate))


CHANNELS: dict[str, Callable[[Sound], bytes]] = {
    **{f"`{name}`": partial(encoded, name=name) for name in FORMATS},
    "8 kHz PCM": partial(encoded, name="pcm", rate=PHONE_RATE),
    "8 kHz G.711 µ-law": partial(by_phone, law="audio/pcmu"),
    "8 kHz G.711 A-law": partial(by_phone, law="audio/pcma"),
    **{f"Stretched afterwards to {x}": partial(stretched, speed=x) for x in (0.5, 0.8, 1.25, 2)},
    **{f"Resampled afterwards to {x}": partial(replayed, speed=x) for x in (0.95, 1.05, 1.25)},
    "White noise 20 dB below": partial(noisy, ratio_db=20),
    "The middle second alone": middle_second,
}


async def speak(pipeline: Pipeline, line: Line, speed: float = 1) -> Speech:
    started, cpu_started = time.perf_counter(), time.process_time()
    text, parts, first = stream_of([TextInput(text=line.text)]), [], 0.0
    async for chunk in pipeline.speak(Job(seed=1), text, Voice(line.voice, speed)):
        parts.append(chunk.audio)
        if len(chunk.audio) and not first:
            first = time.perf_counter() - started
    sound = Sound(np.concatenate(parts), chunk.sample_rate)
    return Speech(sound, first, time.process_time() - cpu_started)


def stretching(pipeline: Pipeline) -> Pipeline:
    """The pipeline, treating its model as one whose talker cannot follow `speed`."""
    return Pipeline([replace(it, supports_speed=False) for it in pipeline.specs], pipeline.stages)


def cells(files: Sequence[bytes], detector: WatermarkDetector) -> str:
    """How many of the files are judged to be marked, and the range of their scores."""
    found = [detect_in(io.BytesIO(file), detector) for file in files]
    hits = sum(each.verdict == WatermarkVerdict.WATERMARKED for each in found)
    scores = [each.score.value for each in found if each.score]
    return f"{hits}/{len(files)} ({min(scores):.2f} to {max(scores):.2f})"


def show_cost(marked: Sequence[Speech], plain: Sequence[Speech]) -> None:
    seconds = sum(len(it.sound.audio) / it.sound.rate for it in plain)
    firsts = [1000 * median(it.first_audio_seconds for it in run) for run in (plain, marked)]
    costs = [sum(it.cpu_seconds for it in run) / seconds for run in (plain, marked)]
    print(f"{len(plain)} lines, {seconds:.0f} s of speech. Without the mark, and with it:")
    print(f"First audio: {firsts[0]:.0f} and {firsts[1]:.0f} ms, {firsts[1] / firsts[0]:.2f} times")
    print(f"CPU s per second: {costs[0]:.3f} and {costs[1]:.3f}, {costs[1] / costs[0]:.2f} times")


def show_quality(lines: Sequence[Line], marked: Sequence[Sound], plain: Sequence[Sound]) -> None:
    def word_errors(sounds: Sequence[Sound]) -> str:
        heard = (reference_models.transcribe(*sound) for sound in sounds)
        cases = [(line.text, text, "en") for line, text in zip(lines, heard, strict=True)]
        return f"{error_rate(cases):.2%}"

    words = sum(len(line.text.split()) for line in lines)
    print(f"Round-trip WER on {words} words: {word_errors(plain)} and {word_errors(marked)}")
    ratios = [signal_to_noise(*pair) for pair in zip(plain, marked, strict=True)]
    print(f"SNR: {median(ratios):.1f} dB ({min(ratios):.1f} to {max(ratios):.1f})\n", flush=True)


def signal_to_noise(plain: Sound, marked: Sound) -> float:
    signal = resampled(*plain, marked.rate)[: len(marked.audio)]
    mark = marked.audio[: len(signal)] - signal
    return float(10 * np.log10(np.sum(signal**2) / np.sum(mark**2)))


def recorded(data: bytes) -> Sound:
    with decoded(io.BytesIO(data), SAMPLE_RATE) as recording:
        return Sound(recording.read(0, recording.samples), SAMPLE_RATE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips, with a manifest.jsonl")
    parser.add_argument("--method", choices=get_args(WatermarkMethod), default="perth")
    parser.add_argument("--weights", help="a hub id or folder with the watermark's")
    parser.add_argument("--tts", default=reference_models.MODELS["tts"])
    parser.add_argument("--voices", nargs="+", default=[], help="which take turns")
    parser.add_argument("--clips", type=int, default=50, help="of each kind, the shortest")
    args = parser.parse_args()
    weights = {"model": args.weights} if args.weights else {}
    config = WatermarkConfig(method=args.method, **weights)
    detector = Watermark(config).detector()
    clips = sorted(read_folder(args.folder), key=lambda clip: clip.seconds)
    texts = [clip.text for clip in clips if clip.language == "en"][: args.clips]
    if not texts:
        parser.error(f"{args.folder} has no English clip")
    tts = {"model": args.tts, **({"voices": args.voices} if args.voices else {})}
    pipelines = [
        load_pipeline(Args.model_validate({"tts": tts, "watermark": mark}))
        for mark in (config, None)
    ]
    voices = cycle(args.voices or pipelines[0].spec("speak").voices[:1])
    lines = [Line(text, voice) for text, voice in zip(texts, voices, strict=False)]

    def spoken(pair: Sequence[Pipeline], speed: float = 1) -> list[Sequence[Speech]]:
        """The marked and the plain speech. They take turns, so both meet the same load."""
        made = [[asyncio.run(speak(each, line, speed)) for each in pair] for line in lines]
        return list(zip(*made, strict=True))

    def show(name: str, *kinds: Sequence[bytes]) -> None:
        row = [cells(files, detector) if files else "" for files in kinds]
        print(f"| {name} | {' | '.join(row)} |", flush=True)

    for pipeline in pipelines:  # the text front end loads at its first use
        asyncio.run(speak(pipeline, lines[0]))
    show_cost(*(runs := spoken(pipelines)))
    marked, plain = ([it.sound for it in run] for run in runs)
    show_quality(lines, marked, plain)
    human = [recorded(clip.data) for clip in clips[: args.clips]]
    print("| Judged to be marked (scores) | Marked | Unmarked | Human |\n|---|---|---|---|")
    for name, channel in CHANNELS.items():
        show(name, *([channel(sound) for sound in kind] for kind in (marked, plain, human)))
    for how, pair in ("the talker", pipelines), ("stretching", [*map(stretching, pipelines)]):
        for speed in (0.5, 2):
            files = ([encoded(it.sound) for it in run] for run in spoken(pair, speed))
            show(f"`speed: {speed}`, by {how}", *files, [])


if __name__ == "__main__":
    main()
