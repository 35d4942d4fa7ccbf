"""The silences in a TTS model's audio, and the processor time of the text front end.

python -m benchmarks.pauses [MODEL [VOICE ...]]
"""

import argparse
import asyncio
import time
from itertools import pairwise
from statistics import median

import numpy as np

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.messages import AudioChunk, TextInput
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime.streams import stream_of
from omni_ray.text.reading import TextReader
from omni_ray.text.words import Reading

QUIET = 0.005  # the level of 10 ms of silence, about -46 dBFS
PHRASES = [
    ("We left early", "It was cold"),
    ("Bring a map", "Nobody knows"),
    ("Not now", "Go home"),
]
JOINTS = {
    "comma": "{}, {}.",
    "sentence": "{}. {}.",
    "item": "- {}\n- {}",
    "paragraph": "{}.\n\n{}.",
    "heading": "# {}\n{}.",
    "break of 2 s": '{} <break time="2s"/> {}.',
}
OPENINGS = [
    "Sure, I can help with that.",
    "The library is open from nine until five on weekdays. Come early.",
    "Your order 48213 ships on 03/04/2027 and costs $4.50. Thanks.",
    '<speak>Call <say-as interpret-as="telephone">212-555-0147</say-as> at 6:00.</speak>',
]


def silences(chunks: list[AudioChunk]) -> list[float]:
    """The longest silence between each word and the next, in seconds. It needs word times."""
    step, audio = chunks[0].sample_rate // 100, np.concatenate([chunk.audio for chunk in chunks])
    seconds = step / chunks[0].sample_rate
    loud = np.flatnonzero(audio[: len(audio) // step * step].reshape(-1, step).std(axis=1) > QUIET)
    times = loud * seconds
    words = [word for chunk in chunks for word in chunk.words or ()]
    return [np.diff(times[(a.start <= times) & (times < b.end)]).max() for a, b in pairwise(words)]


async def pause_between(pipeline: Pipeline, voice: str, text: str, words_before: int) -> float:
    speech = pipeline.speak(
        Job(seed=1), stream_of([TextInput(text=text)]), Voice(voice, words=True)
    )
    return silences([chunk async for chunk in speech])[words_before - 1]


def first_clause_ms(text: str) -> float:
    """The median of 50 runs, in processor time."""
    times = []
    for _ in range(50):
        start = time.thread_time()
        next(TextReader(Reading("en_US")).feed(text, final=True))
        times.append(time.thread_time() - start)
    return 1000 * median(times)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="rhasspy/piper-voices")
    parser.add_argument("voices", nargs="*")
    args = parser.parse_args()
    tts = {"model": args.model, "voices": args.voices}
    pipeline = load_pipeline(Args.model_validate({"tts": tts}))
    for voice in args.voices or pipeline.spec("speak").voices[:1]:
        for name, joint in JOINTS.items():
            pauses = [
                await pause_between(pipeline, voice, joint.format(*pair), len(pair[0].split()))
                for pair in PHRASES
            ]
            print(f"{voice}, {name}: {min(pauses):.2f} to {max(pauses):.2f} s")
    for text in OPENINGS:
        print(f"{first_clause_ms(text):.2f} ms to the first clause of: {text}")


if __name__ == "__main__":
    asyncio.run(main())
