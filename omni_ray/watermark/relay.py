"""Passes audio through the vocoder stage again, so that it is marked after a change of speed."""

from dataclasses import replace

from omni_ray.messages import AudioChunk, Stream
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Stage


class AudioRelay(Stage):
    """A vocoder whose input is already audio. Its offsets count chunks."""

    async def run(self, call: Call) -> Stream[AudioChunk]:
        async for number, chunk in numbered(call.typed_inputs(AudioChunk.of), call.consumed):
            yield replace(chunk, offset=number, consumed=number + 1)
