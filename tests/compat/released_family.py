"""A family as b299fd4 had them written: plain payloads, string keys, and the old module paths."""

import json

import numpy as np
from omni_ray.engines.pacing import Listener
from omni_ray.engines.worker import Worker

from omni_ray.models.base import Model
from omni_ray.payload import Payload
from omni_ray.stages import Hearing, ModelSpec
from omni_ray.streams import numbered


class Part:
    def __init__(self, runtime):
        self.run = getattr(self, runtime.stage)
        self.worker = Worker(lambda batch: [np.full(240, n / 256, "f4") for n in batch], runtime)

    def check_health(self):
        self.worker.check_health()

    async def encoder(self, call):
        async for n, window in numbered(call.inputs, call.consumed):
            seconds = len(window.array("audio")) / window.need("sample_rate", int)
            yield Payload(offset=n, consumed=n + 1, start=window["start"], bulk={"s": seconds})

    async def thinker(self, call):
        if call.request["task"] == "transcribe":
            async for n, window in numbered(call.inputs, call.consumed):
                times = {"start": window["start"], "end": window["start"] + window.bulk["s"]}
                text = f" {call.request['prompt']}"
                yield Payload(times, offset=n, consumed=n + 1, text=text, tokens=[1], language="en")
            return
        words = json.loads(call.request.need("conversation", str))["messages"][-1][
            "content"
        ].split()
        for n in range(len(call.emitted), len(words)):
            yield {"offset": n, "text": f"{words[n]} ", "tokens": [n]}
        yield {"offset": len(words), "text": "", "finish_reason": "stop", "prompt_tokens": 5}

    async def talker(self, call):
        assert call.request["voice"] == "plain"
        letters = [letter async for piece in call.inputs for letter in piece["text"].strip()]
        for n in range(call.emitted[-1]["resume"] if call.emitted else 0, len(letters)):
            yield Payload(offset=n, resume=n + 1, closes=False, bulk={"code": ord(letters[n])})

    async def vocoder(self, call):
        listener = Listener()
        async for n, chunk in numbered(call.inputs, call.consumed):
            audio = await self.worker.submit(chunk.bulk["code"], due=listener.due)
            listener.give(0.01)
            yield Payload(
                offset=n, consumed=n + 1, audio=audio, sample_rate=24_000, own=chunk["closes"]
            )


class Echo(Model):
    title = "an echo"

    @staticmethod
    def recognises(checkpoint):
        return "echo.json" in checkpoint.files

    def describe(self, where):
        routes = {
            "transcribe": ("encoder", "thinker"),
            "chat": ("thinker",),
            "speak": ("talker", "vocoder"),
        }
        hearing = Hearing(16_000, 30, {"en": "english"})
        return ModelSpec("echo", routes, hearing=hearing, voices=("plain",), paces=True)

    def weight_files(self):
        return []

    def load(self, runtime):
        return Part(runtime)
