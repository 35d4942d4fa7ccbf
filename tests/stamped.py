"""Scripted families whose output shows which model made it: its `model` is a digit, its stamp."""

import asyncio
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

from omni_ray.models import registry
from omni_ray.models.base import Model
from omni_ray.runtime.streams import numbered
from omni_ray.stages import AudioInputSpec, Cloning, ModelSpec
from tests.scripted import Script


class Stamped(Model):
    """Its options are fields of its spec, but for `clones`, and `gate`: a file to wait on."""

    title = "a stamped model"

    @staticmethod
    def recognises(checkpoint):
        return False

    @staticmethod
    def runs_elsewhere(config):
        return config.model.isdigit()

    def describe(self, where):
        fields = self.usual | self.config.options
        self.stamp, self.gate = int(self.config.model), fields.pop("gate", None)
        if fields.pop("clones", False):
            fields["cloning"] = Cloning({}, reads_text=True)
            fields["routes"] = {"speak": ("encoder", "talker", "vocoder")}
        return ModelSpec(f"{self.role}-{self.stamp}", **fields)

    def weight_files(self):
        return []

    def load(self, runtime):
        while self.gate and Path(self.gate).exists():
            time.sleep(0.1)
        return Script(getattr(self, runtime.stage))


class StampedAsr(Stamped):
    """It hears the encoder's stamp, and then the thinker's."""

    role = "asr"

    @property
    def usual(self):
        audio_input = AudioInputSpec(16_000, 30, {"en": "english"}, translates=True)
        return {"routes": {"transcribe": ("encoder", "thinker")}, "audio_input": audio_input}

    async def encoder(self, call):
        async for n, _ in numbered(call.inputs, call.consumed):
            yield {"offset": n, "consumed": n + 1, "bulk": {"stamp": np.array([self.stamp])}}

    async def thinker(self, call):
        async for n, window in numbered(call.inputs, call.consumed):
            yield {"offset": n, "consumed": n + 1, "text": f"{window.bulk['stamp'][0]}{self.stamp}"}


class StampedLlm(Stamped):
    """It writes its stamp three times."""

    role = "llm"

    @property
    def usual(self):
        return {"routes": {"chat": ("thinker",)}}

    async def thinker(self, call):
        for n in range(len(call.emitted), 3):
            yield {"offset": n, "text": str(self.stamp)}
            await asyncio.sleep(0)
        yield {"offset": 3, "text": "", "finish_reason": "stop", "prompt_tokens": 1}


class StampedTts(Stamped):
    """Every sample has three digits: the talker's stamp, the vocoder's, and the voice's place."""

    role = "tts"

    @property
    def usual(self):
        return {"routes": {"speak": ("talker", "vocoder")}, "voices": ("ann",)}

    async def encoder(self, call):
        yield {"offset": 0, "to": "talker"}

    async def talker(self, call):
        async for _ in call.inputs:
            pass
        if not call.emitted:
            yield {"offset": 0, "bulk": {"stamp": np.array([self.stamp])}}

    async def vocoder(self, call):
        voices, voice = [*self.spec.voices], call.request["voice"]
        place = voices.index(voice) if voice in voices else 9
        async for chunk in call.inputs:
            if chunk.get("bulk") and not call.emitted:
                number = 100 * chunk.bulk["stamp"][0] + 10 * self.stamp + place
                audio = np.full(2400, number / 2**15, np.float32)
                yield {"offset": 0, "audio": audio, "sample_rate": 24_000}


def number_in(pcm):
    (number,) = set(np.frombuffer(pcm, "<i2").tolist())
    return number


@contextmanager
def stamped_families():
    families = {family: family.role for family in (StampedAsr, StampedLlm, StampedTts)}
    with mock.patch.object(registry, "families", return_value=families):
        yield
