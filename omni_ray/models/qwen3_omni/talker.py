"""Qwen3-Omni's talker stage: text embeddings in, codec frames out, from the first token on."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.sampling import rng_at
from omni_ray.errors import BadPayload
from omni_ray.messages import Stream, TalkerOptions
from omni_ray.models.qwen3_omni import OmniOptions, modules
from omni_ray.models.qwen3_omni.codes import FrameGenerator, Utterance
from omni_ray.models.qwen3_omni.messages import OmniCodes, OmniTalkerInput
from omni_ray.payload import Array
from omni_ray.runtime.device import Placement
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Talker

FRAME_SECONDS = 0.08
MAX_BATCH = 32  # by default
FIRST_CHUNK, LARGEST_CHUNK = 2, 25  # frames
# A talker that has taken a second for each token has said its text and failed to stop.
FRAMES_PER_TOKEN, SPARE_FRAMES = 12, 25
NumberedInputs = AsyncIterator[tuple[int, OmniTalkerInput]]


class OmniTalker(Talker[OmniTalkerInput]):
    """Generates each utterance frame by frame, batched with other requests."""

    input_type = OmniTalkerInput

    def __init__(self, checkpoint: Checkpoint, options: OmniOptions, runtime: Runtime) -> None:
        config = modules.read_config(checkpoint)
        placement = Placement.of(runtime, options.precision_on(runtime))
        talker = modules.load("talker", checkpoint, config, placement)
        compiles = options.compiles_on(runtime)
        temperature, max_batch = options.talker_temperature, options.max_batch or MAX_BATCH
        self._generator = FrameGenerator(
            talker, temperature, placement, compiles, runtime, max_batch, options.prefix_tokens
        )

    async def talk(
        self, call: Call, options: TalkerOptions, inputs: AsyncIterator[OmniTalkerInput]
    ) -> Stream[OmniCodes]:
        # An utterance's first chunk has `consumed`, so these are all of one utterance.
        emitted = [OmniCodes.of(chunk) for chunk in call.emitted]
        frames = [tuple(frame) for chunk in emitted for frame in chunk.codes.tolist()]
        offset = emitted[0].offset if emitted else 0
        remaining, playback = numbered(inputs, call.consumed), PlaybackClock()
        async for number, first in remaining:
            if first.pause:
                if offset > call.last_offset:
                    pause = OmniCodes(codes=np.zeros(0, int), begins=True, pause=first.pause)
                    yield replace(pause, offset=offset, consumed=number)
                offset += 1
            if first.bulk is None:
                continue  # a pause, or text that the last utterance ended before
            seed = int(rng_at(call.seed, "utterance", number).integers(2**63))
            utterance = Utterance(first.bulk, options.voice, seed, frames=frames)
            async with aclosing(self._generate(utterance, first, remaining, playback)) as chunks:
                async for start, codes in chunks:
                    consumed = number if start == 0 else None
                    yield OmniCodes(
                        offset=offset + start, codes=codes, begins=start == 0, consumed=consumed
                    )
            offset, frames = offset + len(utterance.frames), []

    def check_health(self) -> None:
        self._generator.check_health()

    async def _generate(
        self,
        utterance: Utterance,
        latest: OmniTalkerInput,
        inputs: NumberedInputs,
        playback: PlaybackClock,
    ) -> Stream[tuple[int, Array]]:
        """Yield one utterance's codes in growing chunks, each with its first frame's number."""
        frames, text = utterance.frames, utterance.text
        text += _embeddings(latest)
        sent, ended = len(frames), False
        while not ended:
            # Late text is waited for. Padding in its place would end the speech.
            while len(text) <= len(frames) and not latest.ends:
                if (item := await anext(inputs, None)) is None:
                    raise BadPayload("the thinker's stream ended in mid-utterance")
                _, latest = item
                text += _embeddings(latest)
            if not text:
                return
            ended = len(frames) >= FRAMES_PER_TOKEN * len(text) + SPARE_FRAMES
            if not ended and (frame := await self._generator.next_frame(utterance, playback.due)):
                frames.append(frame)
                playback.add_audio(FRAME_SECONDS)
            else:
                ended = True
            chunk_size = 1 if ended else min(max(sent // 2, FIRST_CHUNK), LARGEST_CHUNK)
            if len(frames) - sent >= chunk_size:
                yield sent, np.array(frames[sent:])
                sent = len(frames)


def _embeddings(chunk: OmniTalkerInput) -> list[Array]:
    for holder in (chunk, chunk.bulk):
        if holder is not None and holder.embeddings is not None:
            return list(holder.embeddings)
    raise BadPayload(f"{chunk!r} lacks the field 'embeddings'")
