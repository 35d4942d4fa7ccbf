"""Stages that follow a script, for testing the pipeline's contract with no model."""

import asyncio
from contextlib import aclosing
from types import SimpleNamespace

import numpy as np

from omni_ray.errors import StageLost
from omni_ray.in_process import LocalStage
from omni_ray.payload import Payload
from omni_ray.pipeline import Pipeline
from omni_ray.runtime.streams import numbered
from omni_ray.stages import AudioInputSpec, ModelSpec, Runtime

SPEC = ModelSpec(
    "scripted",
    {"transcribe": ("encoder", "thinker"), "chat": ("thinker",), "speak": ("talker", "vocoder")},
    AudioInputSpec(16_000, 30, {"en": "english"}),
    voices=("plain",),
    supports_speed=True,
)


class Script:
    def __init__(self, function):
        self.function = function
        self.calls = []
        self.running = 0
        self.made = 0
        self.broken = None

    async def run(self, call):
        self.calls.append(call)
        self.running += 1
        try:
            async with aclosing(self.function(call)) as chunks:
                async for chunk in chunks:
                    self.made += 1
                    yield chunk
        finally:
            self.running -= 1

    def check_health(self):
        if self.broken:
            raise self.broken


async def encoder(call):
    async for n, window in numbered(call.inputs, call.consumed):
        bulk = {"states": window["audio"]}
        yield {"offset": n, "consumed": n + 1, "start": window.get("start", 0.0), "bulk": bulk}


async def thinker(call):
    """Writes its `max_tokens` as numbers, or says how long each window is."""
    if call.request["task"] == "transcribe":
        async for n, window in numbered(call.inputs, call.consumed):
            yield {"offset": n, "consumed": n + 1, "text": f" {len(window.bulk['states'])}"}
        return
    count = call.request.get("max_tokens", 3)
    for n in range(len(call.emitted), count):
        yield {"offset": n, "text": f"{n} "}
        await asyncio.sleep(0)
    yield {"offset": count, "text": "", "finish_reason": "stop", "prompt_tokens": 1}


async def talker(call):
    """One latent for each number in the text."""
    offset = 0
    async for chunk in call.inputs:
        for word in chunk["text"].split():
            if offset >= len(call.emitted):
                yield {"offset": offset, "bulk": {"latent": np.array([int(word)])}}
            offset += 1


async def vocoder(call):
    async for n, chunk in numbered(call.inputs, call.consumed):
        audio = np.full(2400, chunk.bulk["latent"][0] / 2**15, np.float32)
        yield {"offset": n * 2400, "consumed": n + 1, "audio": audio, "sample_rate": 24_000}


def spoken(chunks):
    return [round(chunk["audio"][0] * 2**15) for chunk in chunks if "audio" in chunk]


class Stages:
    def __init__(self, timeout=60, spec=SPEC, **functions):
        usual = {"encoder": encoder, "thinker": thinker, "talker": talker, "vocoder": vocoder}
        self.scripts = {name: Script(function) for name, function in (usual | functions).items()}
        self.clients = {
            name: LocalStage(Runtime(name, 1), dict.fromkeys(spec.routes, script))
            for name, script in self.scripts.items()
        }
        self.pipeline = Pipeline([spec], self.clients, timeout)

    def __getitem__(self, name):
        return self.scripts[name]

    @property
    def running(self):
        return sum(script.running for script in self.scripts.values())


class Mortal:
    """A stage whose replicas die, each after so many chunks."""

    def __init__(self, stage, lifetimes, error=StageLost):
        self.error = error
        self.stage = stage
        self.lifetimes = list(lifetimes)
        self.check, self.health = stage.check, stage.health

    def connect(self, start):
        connection = self.stage.connect(start)
        if not self.lifetimes:
            return connection
        return SimpleNamespace(
            messages=lambda: self.dying(connection.messages()), send=connection.send
        )

    async def dying(self, messages):
        left = self.lifetimes.pop(0)
        async with aclosing(messages):
            async for message in messages:
                if isinstance(message, Payload) and (left := left - 1) < 0:
                    raise self.error("a replica died")
                yield message


class Either:
    """A thinker whose chats go to one stage, and whose other tasks go to another."""

    def __init__(self, chat, otherwise):
        self._chat, self._otherwise = chat, otherwise
        self.health, self.check = otherwise.health, otherwise.check

    def connect(self, start):
        return (self._chat if start.request["task"] == "chat" else self._otherwise).connect(start)


async def settle():
    """Lets every task that can run do so. Scripts use no threads or clocks."""
    for _ in range(3000):
        await asyncio.sleep(0)


async def collect(chunks):
    return [chunk async for chunk in chunks]


def joined(chunks):
    return np.concatenate([chunk["audio"] for chunk in chunks])


def part(pipeline, stage):
    return pipeline.stages[stage].host._models["speak"]
