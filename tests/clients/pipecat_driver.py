"""Runs a Pipecat pipeline with a scripted microphone, and records its frames."""

import asyncio

from pipecat.frames import frames
from pipecat.observers.base_observer import BaseObserver
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.workers.runner import WorkerRunner

from tests.clients.common import Microphone, until


class Watcher(BaseObserver):
    def __init__(self):
        super().__init__()
        self.seen = {}

    async def on_push_frame(self, data):
        self.seen[data.frame.id] = data.frame

    def of(self, kind):
        return [frame for frame in self.seen.values() if isinstance(frame, kind)]


async def drive(pipeline, script):
    microphone, watcher = Microphone(), Watcher()
    params = PipelineParams(audio_in_sample_rate=24_000, audio_out_sample_rate=24_000)
    worker = PipelineWorker(pipeline, params=params, observers=[watcher], enable_rtvi=False)
    runner = WorkerRunner(handle_sigint=False)
    await runner.add_workers(worker)
    running = asyncio.create_task(runner.run())
    feeding = asyncio.create_task(
        microphone.feed(lambda pcm: worker.queue_frame(frames.InputAudioRawFrame(pcm, 24_000, 1)))
    )
    try:
        await until(lambda: watcher.of(frames.InputAudioRawFrame))
        await script(microphone, watcher, worker)
    finally:
        feeding.cancel()
        await worker.cancel()
        await running
    assert not watcher.of(frames.ErrorFrame)
