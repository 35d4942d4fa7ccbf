"""Codes in, audio out. The hops follow from the number of codes, however those arrive."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import BadPayload
from omni_ray.models.common.speech.hift import UNSETTLED, Hift
from omni_ray.models.common.speech.shapes import LOOKAHEAD, MEL_BINS, MEL_HOP, SAMPLE_RATE
from omni_ray.models.cosyvoice3.flow import Flow
from omni_ray.models.cosyvoice3.recipe import Recipe
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement, as_array
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Chunks, Runtime
from omni_ray.weights.pickles import fold_weight_norms, load_tensors, read_pickle

Steps = Iterator[Array | None]  # the last is the audio


@dataclass
class _Segment:
    voice: Payload
    seed: int
    start: int  # in samples of the stream
    codes: list[int] = field(default_factory=list)
    mel: list[torch.Tensor] = field(default_factory=list)
    samples: int = 0


@dataclass(frozen=True)
class _Hop:
    segment: _Segment
    codes: int
    last: bool
    wanted: bool = True  # after a restart, only its frames are


class CosyVocoder:
    def __init__(self, checkpoint: Checkpoint, recipe: Recipe, runtime: Runtime) -> None:
        place = self._place = Placement.of(runtime, "float32")
        self._recipe = recipe
        flow = fold_weight_norms(read_pickle(checkpoint.path("flow.pt")))
        self._flow = load_tensors(lambda: Flow(recipe.flow), flow, "flow.pt", place, (".inv_freq",))
        hift = fold_weight_norms(read_pickle(checkpoint.path("hift.pt")), "generator.")
        self._hift = load_tensors(lambda: Hift(recipe.hift, causal=True), hift, "hift.pt", place)
        self._hift.f0_predictor.double()  # or the phase would drift as more frames are added
        self._worker = Batcher(_advance, runtime)
        speaker = np.ones(recipe.flow.spk_embed_dim, np.float32)
        voice = Payload(prompt=np.zeros(1, int), speaker=speaker, mel=np.zeros((2, MEL_BINS)))
        trial = self._decode(_Hop(_Segment(voice, 0, 0, [0] * 10), 10, last=False))
        while self._worker.warm_up(trial) is None:
            pass

    async def run(self, call: Call) -> Chunks:
        voice = await call.conditioning("prompt", "speaker", "mel")
        seed, listener, segment = call.request.need("seed", int), PlaybackClock(), None
        latest = call.emitted[-1] if call.emitted else Payload(offset=-1, segment_start=0)
        start = latest["segment_start"]
        async for number, chunk in numbered(call.inputs, call.consumed):
            if not segment:
                segment, first_input = _Segment(voice, seed, start), number
                hops = self._recipe.hops(len(voice["prompt"]))
                hop = next(hops)
            segment.codes += chunk.array("codes").tolist()
            due = []
            while not chunk.option("whole", bool, False) and hop + LOOKAHEAD <= len(segment.codes):
                due.append((hop + LOOKAHEAD, False))
                hop = next(hops)
            if (closes := chunk.need("closes", bool)) and segment.codes:
                due.append((len(segment.codes), True))
            for codes, last in due:
                offset = start + segment.samples
                job = _Hop(segment, codes, last, wanted=offset > latest["offset"])
                steps, deadline = self._decode(job), listener.due
                while (audio := await self._worker.submit(steps, due=deadline)) is None:
                    pass
                if job.wanted:
                    listener.give(len(audio) / SAMPLE_RATE)
                    yield Payload(
                        offset=offset,
                        audio=audio,
                        sample_rate=SAMPLE_RATE,
                        consumed=number + 1 if last else first_input,
                        segment_start=start + (segment.samples if last else 0),
                    )
            if closes:
                start, segment = start + segment.samples, None
        if segment:
            raise BadPayload("the talker's stream ended in mid-segment")

    def check_health(self) -> None:
        self._worker.check_health()

    def _decode(self, hop: _Hop) -> Steps:
        """In steps, so that a long hop neither holds others up nor looks like a hang."""
        segment, place = hop.segment, self._place
        voice = segment.voice
        codes = place.exact([*voice["prompt"].tolist(), *segment.codes[: hop.codes]])
        mel, speaker = place.floats(voice["mel"]), place.floats(voice["speaker"])
        for fresh in self._flow(codes, mel, speaker, hop.last):  # noqa: B007
            yield None
        segment.mel.append(fresh[sum(map(len, segment.mel)) :])
        mel, before = torch.cat(segment.mel).T, segment.samples
        segment.samples = MEL_HOP * (mel.shape[1] - (0 if hop.last else UNSETTLED))
        if not hop.wanted:
            yield np.zeros(0, np.float32)
            return
        noise = self._hift.noise(segment.seed, segment.start // MEL_HOP, mel.shape[1])
        audio = self._hift(mel, self._hift.source(mel, place.floats(noise)))
        yield as_array(audio[before : segment.samples])


@torch.inference_mode()
def _advance(jobs: list[Steps]) -> list[Array | None]:
    return [next(steps) for steps in jobs]
