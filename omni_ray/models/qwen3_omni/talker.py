"""The thinker's embeddings in, frames of codes out. It starts on the first token."""

from collections.abc import AsyncIterator
from contextlib import aclosing

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.prompt import text_positions
from omni_ray.engines.sampling import rng_at
from omni_ray.errors import BadPayload
from omni_ray.models.qwen3_omni import OmniOptions, modules
from omni_ray.models.qwen3_omni.codes import CodeWriter, Utterance
from omni_ray.payload import Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Chunks, Runtime

FRAME_SECONDS = 0.08
FIRST_CHUNK, LARGEST_CHUNK = 2, 25  # frames
# A talker that has taken a second for each token has said its text and failed to stop.
FRAMES_PER_TOKEN, SPARE_FRAMES = 12, 25
Inputs = AsyncIterator[tuple[int, Payload]]


class OmniTalker:
    def __init__(self, checkpoint: Checkpoint, options: OmniOptions, runtime: Runtime) -> None:
        config = modules.read_config(checkpoint)
        place = Placement.of(runtime, options.precision_on(runtime))
        talker = modules.load("talker", checkpoint, config, place)
        writer = CodeWriter(talker, options.talker_temperature, place, options.compiles_on(runtime))
        self._worker = Batcher(writer.step, runtime, options.max_batch or 32)
        rows = np.zeros((3, config.talker_config.thinker_hidden_size), np.float32)
        opening = Payload(
            rows=rows,
            is_media=np.zeros(3, bool),
            positions=text_positions(0, 3),
            header=rows,
            marks=rows,
        )
        trial = Utterance(opening, min(config.talker_config.speaker_id), 0, [rows[0]])
        self._worker.warm_up(trial)
        trial.frames.append((0,) * config.talker_config.num_code_groups)
        self._worker.warm_up(trial)  # a second frame takes the fixed step

    async def run(self, call: Call) -> Chunks:
        voice, seed = call.request.need("voice", str), call.request.need("seed", int)
        # An utterance's first chunk has `consumed`, so these are all of one utterance.
        frames = [tuple(frame) for chunk in call.emitted for frame in chunk["codes"].tolist()]
        offset = call.emitted[0]["offset"] if call.emitted else 0
        inputs, listener = numbered(call.inputs, call.consumed), PlaybackClock()
        async for number, first in inputs:
            if "bulk" not in first:
                continue  # what the last utterance did not get to
            own_seed = int(rng_at(seed, "utterance", number).integers(2**63))
            utterance = Utterance(first.bulk, voice, own_seed, frames=frames)
            async with aclosing(self._say(utterance, first, inputs, listener)) as chunks:
                async for chunk in chunks:
                    begins = number if chunk["offset"] == 0 else None
                    yield Payload(chunk, offset=offset + chunk["offset"], consumed=begins)
            offset, frames = offset + len(utterance.frames), []

    def check_health(self) -> None:
        self._worker.check_health()

    async def _say(
        self, utterance: Utterance, latest: Payload, inputs: Inputs, listener: PlaybackClock
    ) -> Chunks:
        frames, text = utterance.frames, utterance.text
        text += list((latest if "embeddings" in latest else latest.bulk).array("embeddings"))
        sent, ended = len(frames), False
        while not ended:
            # Late text is waited for. Padding in its place would end the speech.
            while len(text) <= len(frames) and not latest["last"]:
                if (item := await anext(inputs, None)) is None:
                    raise BadPayload("the thinker's stream ended in mid-utterance")
                latest = item[1]
                text += list(latest.array("embeddings"))
            if not text:
                return
            ended = len(frames) >= FRAMES_PER_TOKEN * len(text) + SPARE_FRAMES
            if not ended and (frame := await self._worker.submit(utterance, due=listener.due)):
                frames.append(frame)
                listener.give(FRAME_SECONDS)
            else:
                ended = True
            waiting = len(frames) - sent
            if waiting >= (1 if ended else min(max(sent // 2, FIRST_CHUNK), LARGEST_CHUNK)):
                yield Payload(offset=sent, codes=np.array(frames[sent:]), begins=sent == 0)
                sent = len(frames)
