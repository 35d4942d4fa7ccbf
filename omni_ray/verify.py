"""`omni-ray verify`: does a server say what it is given, and hear what is said?

If the server has only one of the two, a default model in this process does the other.
"""

import asyncio
import json
import re
import statistics
import tempfile
import wave
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TypeVar

import jiwer
import numpy as np

from omni_ray.client import Client, Refused
from omni_ray.config import Args
from omni_ray.errors import OmniError
from omni_ray.in_process import load_pipeline
from omni_ray.media.resample import Resampler
from omni_ray.payload import Array, Payload
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.stages import Chunks
from omni_ray.streams import stream_of

In = TypeVar("In")
Out = TypeVar("Out")
SENTENCES = (
    "Please close the window before you leave.",
    "The children played in the garden until dinner.",
    "We bought fresh bread at the market this morning.",
    "My brother keeps his bicycle behind the house.",
    "The train from the coast arrived a little early.",
)
STAND_INS = {"tts": "rhasspy/piper-voices", "asr": "openai/whisper-base"}
RATE = 24_000
ACCEPTABLE = 0.25


def verify(client: Client, speech_model: str, voice: str, transcription_model: str) -> None:
    waits: list[float] = []
    refused: list[str] = []

    def speak(text: str) -> bytes:
        pcm, wait = client.timed_speech(text, model=speech_model, voice=voice)
        waits.append(wait)
        return pcm

    def hear(pcm: bytes) -> str:
        with tempfile.TemporaryDirectory() as folder:
            with wave.open(str(path := Path(folder, "speech.wav")), "wb") as file:
                file.setparams((1, 2, RATE, 0, "NONE", ""))
                file.writeframes(pcm)
            return str(
                json.loads(client.transcribe(path, False, model=transcription_model))["text"]
            )

    def each(
        role: str, theirs: Callable[[In], Out], ours: Callable[[In], Out], items: Sequence[In]
    ) -> list[Out]:
        try:
            return [theirs(item) for item in items]
        except Refused as error:
            if refused:
                raise
            refused.append(role)
            print(f"The server refused: {error}\nUsing {STAND_INS[role]} in this process instead.")
            return [ours(item) for item in items]

    heard = each("asr", hear, _hear_here, each("tts", speak, _speak_here, SENTENCES))
    for said, text in zip(SENTENCES, heard, strict=True):
        print(f"said:  {said}\nheard: {text}")
    error_rate = jiwer.wer([*map(_plain, SENTENCES)], [*map(_plain, heard)])
    print(f"Word error rate: {error_rate:.1%}")
    if waits:
        print(f"First audio: {statistics.median(waits) * 1000:.0f} ms (median of {len(waits)})")
    if error_rate > ACCEPTABLE:
        raise OmniError(f"the word error rate is over {ACCEPTABLE:.0%}")


@cache
def _stand_in(role: str) -> Pipeline:
    return load_pipeline(Args.model_validate({role: STAND_INS[role]}))


def _speak_here(text: str) -> bytes:
    pipeline = _stand_in("tts")
    voice = Voice(pipeline.spec("speak").voices[0])
    chunks = _gathered(pipeline.speak(Job(seed=1), stream_of([{"text": text}]), voice))
    audio = np.concatenate([chunk["audio"] for chunk in chunks])
    return (_resampled(audio, chunks[0]["sample_rate"], RATE) * 32767).astype("<i2").tobytes()


def _hear_here(pcm: bytes) -> str:
    audio = _resampled(np.frombuffer(pcm, "<i2")[: 30 * RATE] / 32768, RATE, 16_000)
    window = stream_of([{"audio": audio, "sample_rate": 16_000}])
    (chunk,) = _gathered(_stand_in("asr").transcribe(Job(), window, {"language": "en"}))
    return chunk.need("text", str).strip()


def _gathered(chunks: Chunks) -> list[Payload]:
    async def gather() -> list[Payload]:
        return [chunk async for chunk in chunks]

    return asyncio.run(gather())


def _resampled(audio: Array, source: int, target: int) -> Array:
    resampler = Resampler(target)
    return np.concatenate([resampler.feed(audio, source), resampler.flush()]).clip(-1, 1)


def _plain(text: str) -> str:
    return " ".join(re.findall(r"[\w']+", text.lower()))
