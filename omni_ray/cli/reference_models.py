"""Default models in this process, which speak to a server under test or listen to it."""

import asyncio
import io
from collections.abc import Sequence
from functools import cache

import numpy as np

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.media.encode import AudioWriter
from omni_ray.media.recording import Recording
from omni_ray.media.resample import resampled
from omni_ray.media.windows import windows
from omni_ray.payload import Array, Payload
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Chunks

MODELS = {"tts": "rhasspy/piper-voices", "asr": "openai/whisper-base"}
HEARING_RATE = 16_000


def speak(text: str, rate: int) -> Array:
    pipeline = _loaded("tts")
    voice = Voice(pipeline.spec("speak").voices[0])
    chunks = _gathered(pipeline.speak(Job(seed=1), stream_of([{"text": text}]), voice))
    audio = np.concatenate([chunk["audio"] for chunk in chunks])
    return resampled(audio, chunks[0]["sample_rate"], rate)


def hear(audio: Array, rate: int) -> str:
    recording = Recording(HEARING_RATE)
    recording.append(resampled(audio, rate, HEARING_RATE))
    found = [window for step in windows(recording, 30) for window in step]
    recording.close()
    chunks = _gathered(_loaded("asr").transcribe(Job(), stream_of(found), {"language": "en"}))
    return "".join(chunk.need("text", str) for chunk in chunks).strip()


def wav(audio: Array, rate: int) -> bytes:
    writer = AudioWriter(file := io.BytesIO(), "wav", rate)
    writer.write(audio, rate)
    writer.finish()
    return file.getvalue()


@cache
def _loaded(role: str) -> Pipeline:
    return load_pipeline(Args.model_validate({role: MODELS[role]}))


def _gathered(chunks: Chunks) -> Sequence[Payload]:
    async def gather() -> list[Payload]:
        return [chunk async for chunk in chunks]

    return asyncio.run(gather())
