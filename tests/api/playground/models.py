"""Scripted models for the page: they record what they are asked, and a test can hold them up."""

import asyncio
import math

import numpy as np

from omni_ray.errors import ContextTooLong
from omni_ray.media.vad import FRAME
from omni_ray.messages import ChatOptions
from omni_ray.runtime.streams import numbered
from omni_ray.stages import STAGES, AudioInputSpec, Cloning, ModelSpec
from tests.scripted import Stages
from tests.support import sound_file, tone

HEARD = "Please tell me about the sea."
ANSWER = "The sea is wide and deep."
CONTEXT = 2000  # characters
AUDIO_INPUT = AudioInputSpec(16_000, 30, {"en": "english", "de": "german"})
ASR = ModelSpec("ears", {"transcribe": ("encoder", "thinker")}, AUDIO_INPUT)
LLM = ModelSpec("brain", {"chat": ("thinker",)})
SPEAKS = {"speak": ("talker", "vocoder")}
TTS = ModelSpec("mouth", SPEAKS, voices=("ann", "bo"), supports_speed=True)
OTHER_TTS = ModelSpec("other", SPEAKS, voices=("cy", "di"), supports_speed=True)
CLONER = ModelSpec(
    "mimic", {"speak": ("encoder", "talker", "vocoder")}, cloning=Cloning({}, reads_text=False)
)


def loudness_as_speech(vad, audio):
    """In place of Silero, so that a tone is speech."""
    return (audio.reshape(-1, FRAME).std(axis=1) > 0.02).astype(np.float32)


def recording(name="talk.wav", windows=1):
    """A file to upload. Every 6 s it has 2 s of tone, which is one window."""
    audio = np.tile(np.r_[tone(2), np.zeros(64_000)], windows)
    return {"name": name, "mimeType": "audio/wav", "buffer": sound_file(audio, 16_000)}


class Models:
    def __init__(self):
        self.windows_allowed = math.inf  # a transcription waits before any more
        self.words_allowed = math.inf  # as does a speech
        self.word_seconds = 0.05
        self.failure = None  # to raise instead of waiting
        self.chats = []  # each one's messages, as (role, content)
        self.speeches = []  # each one's request, with its `text`
        self.transcriptions = []  # each one's request
        self.clips = []  # each cloned voice's file
        self.pipeline = Stages(**{name: getattr(self, name) for name in STAGES}).pipeline
        self.pipeline.specs = (ASR, LLM, TTS, OTHER_TTS)

    async def encoder(self, call):
        if call.task == "speak":
            self.clips += [clip["clip"] async for clip in call.inputs]
            yield {"offset": 0, "to": "talker"}
            return
        async for n, window in numbered(call.inputs, call.consumed):
            times = {"start": window["start"], "seconds": len(window["audio"]) / 16_000}
            yield {"offset": n, "consumed": n + 1, "bulk": {"states": np.zeros(1)}, **times}

    def thinker(self, call):
        return self.transcribe(call) if call.task == "transcribe" else self.chat(call)

    async def transcribe(self, call):
        self.transcriptions.append(call.request)
        async for n, window in numbered(call.inputs, call.consumed):
            await self.wait_for(lambda n=n: n < self.windows_allowed)
            times = {"start": window["start"], "end": window["start"] + window["seconds"]}
            yield {"offset": n, "consumed": n + 1, "text": f" {HEARD}", "language": "en", **times}

    async def chat(self, call):
        messages = ChatOptions.of(call.request).conversation["messages"]
        if (size := sum(len(message["content"]) for message in messages)) > CONTEXT:
            raise ContextTooLong(f"the messages are {size} tokens", "messages")
        self.chats.append([(message["role"], message["content"]) for message in messages])
        yield {"offset": 0, "text": ANSWER}
        yield {"offset": 1, "text": "", "finish_reason": "stop", "prompt_tokens": 1}

    async def talker(self, call):
        text = "".join([chunk.get("text", "") async for chunk in call.inputs])
        self.speeches.append({**call.request, "text": text})
        for n in range(len(text.split())):
            await self.wait_for(lambda n=n: n < self.words_allowed)
            yield {"offset": n, "bulk": {"latent": np.zeros(1)}}

    async def vocoder(self, call):
        audio = tone(self.word_seconds, 24_000, pitch=1500)
        async for n, _ in numbered(call.inputs, call.consumed):
            yield {"offset": n, "consumed": n + 1, "audio": audio, "sample_rate": 24_000}

    async def wait_for(self, allowed):
        while not allowed():  # the test's thread changes it
            if self.failure:
                raise self.failure
            await asyncio.sleep(0.01)
