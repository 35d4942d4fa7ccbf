import asyncio

import pytest

from omni_ray.config import Args, WatermarkConfig
from omni_ray.in_process import load_pipeline
from omni_ray.media.resample import resampled
from omni_ray.pipeline import Job, Voice
from omni_ray.runtime.streams import stream_of
from omni_ray.watermark import Watermark
from tests.scripted import collect, joined
from tests.support import SENTENCES, TTS, VOICES


@pytest.fixture(scope="package")
def perth():
    return Watermark(WatermarkConfig(method="perth"))


@pytest.fixture(scope="package")
def detector(perth):
    return perth.detector()


@pytest.fixture(scope="package")
def piper():
    return load_pipeline(Args(tts=TTS))


@pytest.fixture(scope="package")
def speech(piper):
    """A sentence of unmarked speech, at 24 kHz."""
    chunks = piper.speak(Job(seed=1), stream_of([{"text": SENTENCES[0]}]), Voice(VOICES[0]))
    return resampled(joined(asyncio.run(collect(chunks))), 22_050, 24_000)
