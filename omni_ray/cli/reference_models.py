"""The default TTS and ASR models, in this process, to make and to check a server's audio."""

import asyncio
import io
from functools import cache
from typing import TypeVar

import numpy as np
import soundfile

from omni_ray.api.inputs.languages import language_code
from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.media.recording import Recording
from omni_ray.media.resample import resampled
from omni_ray.media.windows import windows
from omni_ray.messages import Stream, TextInput, TranscribeOptions
from omni_ray.payload import Array
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime.streams import stream_of

MODELS = {"tts": "rhasspy/piper-voices", "asr": "openai/whisper-base"}
ASR_RATE = 16_000
T = TypeVar("T")


def speak(text: str, rate: int) -> Array:
    pipeline = _pipeline("tts", MODELS["tts"])
    voice = Voice(pipeline.spec("speak").voices[0])
    chunks = _collect(pipeline.speak(Job(seed=1), stream_of([TextInput(text=text)]), voice))
    audio = np.concatenate([chunk.audio for chunk in chunks])
    return resampled(audio, chunks[0].sample_rate, rate)


def transcribe(audio: Array, rate: int, language: str = "en", model: str = MODELS["asr"]) -> str:
    recording = Recording(ASR_RATE)
    recording.append(resampled(audio, rate, ASR_RATE))
    found = [window for step in windows(recording, 30) for window in step]
    recording.close()
    options = TranscribeOptions(language=asr_language(language, model))
    chunks = _pipeline("asr", model).transcribe(Job(), stream_of(found), options)
    return "".join(chunk.text for chunk in _collect(chunks)).strip()


def asr_language(language: str, model: str) -> str | None:
    """Loads an ASR model, and returns its code for a language. One that it lacks is an error."""
    audio_input = _pipeline("asr", model).spec("transcribe").audio_input
    assert audio_input
    return language_code(language, audio_input.languages, "language")


def wav(audio: Array, rate: int) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, np.round(audio.clip(-1, 1) * 32767).astype(np.int16), rate, format="WAV")
    return file.getvalue()


@cache
def _pipeline(role: str, model: str) -> Pipeline:
    return load_pipeline(Args.model_validate({role: model}))


def _collect(chunks: Stream[T]) -> list[T]:
    async def gather() -> list[T]:
        return [chunk async for chunk in chunks]

    return asyncio.run(gather())
