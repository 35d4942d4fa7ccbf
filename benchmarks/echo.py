"""Echo cancellation on simulated calls: what the VAD still hears, and what Whisper still gets."""

import argparse
import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import cycle, islice
from pathlib import Path

import jiwer
import numpy as np

from benchmarks.acoustics import RATE, EchoPath, Timed, mixed, speech_frames, without_echo
from benchmarks.cuts import asr_pipeline, transcribed
from benchmarks.short_cuts import normalised
from omni_ray.cli.bench.material import QUESTIONS, SENTENCES, Clip, lasting, read_folder, spoken
from omni_ray.cli.reference_models import MODELS
from omni_ray.media.vad import FRAME, levelled
from omni_ray.payload import Array

PATHS = {
    "0 dB, a room": EchoPath(0),
    "-10 dB, no room": EchoPath(-10, decay=0.05, direct_db=30),
    "-10 dB, µ-law": EchoPath(-10, mu_law=True),
    "-10 dB, distortion and drift": EchoPath(-10, drive=4, drift=1e-4),
    "-20 dB, a hall": EchoPath(-20, decay=0.5, direct_db=-3),
    "-30 dB, µ-law": EchoPath(-30, mu_law=True),
}
STOPS = ("Stop.", "Wait, no.", "Hold on.", "Stop talking, please.")
# Three answers. The caller talks over the last.
STARTS, CALLER_AT, SECONDS = (0.5, 8.0, 15.5), 17.0, 22
PADDING = 0.3  # seconds around the caller's words, as the VAD leaves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips, with a manifest.jsonl")
    parser.add_argument("--calls", type=int, default=8, help="for each echo path")
    args = parser.parse_args()
    english = [clip for clip in read_folder(args.folder) if clip.language == "en"]
    answers = [levelled(clip.audio) for clip in spoken(SENTENCES)]
    pairs = zip(cycle(spoken(STOPS)), cycle(lasting(english, (1, 4))))
    callers = [clip for pair in islice(pairs, args.calls) for clip in pair][: args.calls]
    pipeline = asr_pipeline(model=MODELS["asr"])

    def transcribe(audio: Array) -> str:
        return asyncio.run(transcribed(pipeline, audio)).text

    print("| Echo | Found within | Taken for speech | Caller heard within | Word errors | CPU |")
    print("|---|---|---|---|---|---|")
    for name, path in PATHS.items():
        print(f"| {name} |", *(f"{cell} |" for cell in row(path, answers, callers, transcribe)))
    print("\nWhere there are several: with no cancellation, with it, and with no echo.")
    print(false_alarms(answers, [*spoken(QUESTIONS), *english[: len(QUESTIONS)]]))


def row(
    path: EchoPath,
    sentences: Sequence[Array],
    callers: Sequence[Clip],
    transcribe: Callable[[Array], str],
) -> list[str]:
    found, heard, cpu = [], [], 0.0
    leaked: Counter[str] = Counter()
    texts: dict[str, list[str]] = {"raw": [], "cleaned": [], "alone": []}
    for number, caller in enumerate(callers):
        rng = np.random.default_rng(number)
        answers = list(zip(STARTS, islice(cycle(sentences), number, None), strict=False))
        delay = np.linspace(0.02, 0.8, len(callers))[number]
        echo = path.echo(answers, delay, SECONDS, rng)
        voice = mixed([(CALLER_AT, levelled(caller.audio))], SECONDS)
        audio = {"raw": path.recorded(echo + voice, rng), "alone": path.recorded(voice, rng)}
        cpu -= time.process_time()
        (audio["cleaned"], for_vad), found_at = without_echo(audio["raw"], answers, rng)
        cpu += time.process_time()
        found.append((found_at or np.inf) - np.argmax(abs(echo) > abs(echo).max() / 20) / RATE)
        speech = {k: speech_frames(a) for k, a in (audio | {"cleaned": for_vad}).items()}
        onset = int(CALLER_AT * RATE)
        first = {k: first_start(s[onset // FRAME :]) for k, s in speech.items()}
        heard.append((first["cleaned"] - first["alone"]) * FRAME / RATE)
        margin = int(PADDING * RATE)
        for kind, sound in audio.items():
            leaked[kind] += speech[kind][: onset // FRAME].sum() * FRAME / RATE / len(callers)
            texts[kind].append(
                transcribe(sound[onset - margin : onset + len(caller.audio) + margin])
            )
    said = [normalised(caller.text) for caller in callers]
    errors = [jiwer.wer(said, [normalised(text) for text in each]) for each in texts.values()]
    return [
        f"{max(found):.2f} s",
        f"{leaked['raw']:.1f} s, {leaked['cleaned']:.2f} s a call",
        f"{max(heard):+.2f} s",
        ", ".join(f"{rate:.0%}" for rate in errors),
        f"{1000 * cpu / SECONDS / len(callers):.0f} ms/s",
    ]


def first_start(speech: Array) -> int:
    """The first frame that would start a turn, which takes two in a row."""
    return int(np.append(speech[:-1] & speech[1:], True).argmax())


def false_alarms(sentences: Sequence[Array], callers: Sequence[Clip]) -> str:
    """With no echo, each caller talks over each sentence."""
    rng, alarms, seconds, cpu = np.random.default_rng(0), 0, 0.0, 0.0
    for sentence in sentences:
        for caller in callers:
            answers: list[Timed] = [(0, sentence)]
            microphone = EchoPath(0).recorded(levelled(caller.audio)[: len(sentence)], rng)
            cpu -= time.process_time()
            alarms += without_echo(microphone, answers, rng)[1] is not None
            cpu += time.process_time()
            seconds += len(microphone) / RATE
    calls, cost = len(sentences) * len(callers), f"{1000 * cpu / seconds:.0f} ms/s"
    return f"With no echo, one was found in {alarms} of {calls} calls ({seconds:.0f} s, {cost})."


if __name__ == "__main__":
    main()
