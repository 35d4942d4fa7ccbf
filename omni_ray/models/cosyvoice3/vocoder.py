"""The vocoder stage: codes to audio, by flow matching and HiFT."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import BadPayload
from omni_ray.messages import AudioChunk, Stream, VocoderOptions
from omni_ray.models.common.speech.hift import UNSETTLED, Hift
from omni_ray.models.common.speech.messages import FlowVoice
from omni_ray.models.common.speech.shapes import LOOKAHEAD, MEL_HOP, SAMPLE_RATE
from omni_ray.models.cosyvoice3.flow import CosyFlow
from omni_ray.models.cosyvoice3.messages import CosyCodes, CosyVocoderResume
from omni_ray.models.cosyvoice3.recipe import CosyRecipe
from omni_ray.payload import Array
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement, as_array
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Vocoder
from omni_ray.weights.pickles import fold_weight_norms, load_tensors, read_pickle

HopSteps = Iterator[Array | None]  # None for each solver step, and then the audio


@dataclass
class _SegmentState:
    voice: FlowVoice
    seed: int
    start: int  # in samples of the stream
    codes: list[int] = field(default_factory=list)
    mel: list[torch.Tensor] = field(default_factory=list)
    samples: int = 0  # decoded so far


class CosyVocoder(Vocoder[CosyCodes]):
    """Decodes a segment in hops that depend on its number of codes, however those arrive."""

    input_type = CosyCodes

    def __init__(self, checkpoint: Checkpoint, recipe: CosyRecipe, runtime: Runtime) -> None:
        device = self._device = Placement.of(runtime, "float32")
        self._recipe = recipe
        flow = fold_weight_norms(read_pickle(checkpoint.path("flow.pt")))
        build = partial(CosyFlow, recipe.flow)
        self._flow = load_tensors(build, flow, "flow.pt", device, (".inv_freq",))
        hift = fold_weight_norms(read_pickle(checkpoint.path("hift.pt")), "generator.")
        self._hift = load_tensors(lambda: Hift(recipe.hift, causal=True), hift, "hift.pt", device)
        self._hift.f0_predictor.double()  # or the phase would drift as more frames are added
        self._batcher = Batcher(_advance, runtime)
        voice = FlowVoice.for_warm_up(recipe.flow.spk_embed_dim)
        trial = self._decode(_SegmentState(voice, 0, 0, [0] * 10), 10, last=False, replayed=False)
        while self._batcher.warm_up(trial) is None:
            pass

    async def vocode(
        self, call: Call, options: VocoderOptions, inputs: AsyncIterator[CosyCodes]
    ) -> Stream[AudioChunk]:
        voice, playback, segment = await call.voice(FlowVoice), PlaybackClock(), None
        resumed = call.resume_state(CosyVocoderResume)
        start = resumed.segment_start if resumed else 0
        async for number, chunk in numbered(inputs, call.consumed):
            if not segment:
                segment, first_input = _SegmentState(voice, call.seed, start), number
                hops = self._recipe.hops(len(voice.prompt))
                hop = next(hops)
            segment.codes += chunk.codes.tolist()
            ready = []
            while not chunk.whole and hop + LOOKAHEAD <= len(segment.codes):
                ready.append((hop + LOOKAHEAD, False))
                hop = next(hops)
            if chunk.ends and segment.codes:
                ready.append((len(segment.codes), True))
            for count, last in ready:
                offset = segment.start + segment.samples
                replayed = offset <= call.last_offset
                steps, due = self._decode(segment, count, last, replayed), playback.due
                while (audio := await self._batcher.submit(steps, due=due)) is None:
                    pass
                if last:
                    start += segment.samples
                if not replayed:
                    playback.add_audio(len(audio) / SAMPLE_RATE)
                    yield AudioChunk(
                        offset=offset,
                        audio=audio,
                        sample_rate=SAMPLE_RATE,
                        consumed=number + 1 if last else first_input,
                        resume=CosyVocoderResume(segment_start=start),
                    )
            if chunk.ends:
                segment = None
        if segment:
            raise BadPayload("the talker's stream ended in mid-segment")

    def check_health(self) -> None:
        self._batcher.check_health()

    def _decode(self, segment: _SegmentState, count: int, last: bool, replayed: bool) -> HopSteps:
        """Decode the first `count` codes in steps, so as not to block others or look hung."""
        voice, device = segment.voice, self._device
        codes = device.tensor([*voice.prompt.tolist(), *segment.codes[:count]])
        mel, speaker = device.floats(voice.mel), device.floats(voice.speaker)
        for frames in self._flow(codes, mel, speaker, last):  # noqa: B007
            yield None
        segment.mel.append(frames[sum(map(len, segment.mel)) :])
        mel, before = torch.cat(segment.mel).T, segment.samples
        segment.samples = MEL_HOP * (mel.shape[1] - (0 if last else UNSETTLED))
        if replayed:  # its audio was sent before a restart, so only its frames are needed
            yield np.zeros(0, np.float32)
            return
        noise = self._hift.noise(segment.seed, segment.start // MEL_HOP, mel.shape[1])
        audio = self._hift(mel, self._hift.source(mel, device.floats(noise)))
        yield as_array(audio[before : segment.samples])


@torch.inference_mode()
def _advance(jobs: list[HopSteps]) -> list[Array | None]:
    return [next(steps) for steps in jobs]
