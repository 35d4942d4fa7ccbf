"""Codes in, audio out: a second at a time, with each seam faded over."""

from dataclasses import dataclass, field
from hashlib import sha256

import numpy as np
import torch

from omni_ray.engines.recent import Recent
from omni_ray.models.common.speech.hift import Hift
from omni_ray.models.common.speech.shapes import (
    CODES_PER_SECOND,
    LOOKAHEAD,
    MEL_BINS,
    MEL_HOP,
    SAMPLE_RATE,
    HiftShape,
    PitchShape,
)
from omni_ray.models.minicpm_o.conformer import Past
from omni_ray.models.minicpm_o.flow import Flow
from omni_ray.models.minicpm_o.layout import ASSETS, FLOW, Layout
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement, as_array
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Chunks, Runtime
from omni_ray.weights.pickles import fold_weight_norms, load_tensors, read_pickle
from omni_ray.weights.safetensors import missing_tensors

SILENCE = [4218] * LOOKAHEAD
FEWEST = 5  # codes that are worth a step, at the start of a turn
OVERLAP = 8 * MEL_HOP  # samples that are made again with the next step
VOICES_KEPT = 2
NOTHING = np.zeros(0, np.float32)


@dataclass
class _Utterance:
    voice: Payload
    seed: int
    codes: list[int] = field(default_factory=lambda: list(SILENCE))  # not yet made audible
    past: Past | None = None
    seam: tuple[torch.Tensor, ...] = ()  # the overlap's mel, source and audio


Step = tuple[_Utterance, list[int], bool]


class MiniVocoder:
    def __init__(self, layout: Layout, runtime: Runtime) -> None:
        place = self._place = Placement.of(runtime, "float32")
        flow, hift = (read_pickle(layout.checkpoint.path(ASSETS + f)) for f in (FLOW, layout.hift))
        self._flow = load_tensors(lambda: Flow(layout.flow), fold_weight_norms(flow), FLOW, place)
        tensors = fold_weight_norms(hift, "generator.")
        # It has no config, so its widths are read from its tensors.
        if missing := (biases := {"conv_pre.bias", "f0_predictor.condnet.0.bias"}) - tensors.keys():
            raise missing_tensors(layout.hift, missing)
        base, pitch = (len(tensors[name]) for name in sorted(biases))
        shape = HiftShape(base_channels=base, f0_predictor=PitchShape(cond_channels=pitch))
        self._hift = load_tensors(lambda: Hift(shape, causal=False), tensors, layout.hift, place)
        self._fade = place.floats(np.hamming(2 * OVERLAP)).chunk(2)
        self._voices = Recent[bytes, Past](VOICES_KEPT)
        self._worker = Batcher[Step, Array](lambda steps: [self._step(*s) for s in steps], runtime)
        speaker = np.ones(layout.flow.spk_embed_dim, np.float32)
        voice = Payload(prompt=np.zeros(1, int), speaker=speaker, mel=np.zeros((2, MEL_BINS)))
        self._worker.warm_up((_Utterance(voice, 0), [0] * 10, False))

    async def run(self, call: Call) -> Chunks:
        voice = await call.conditioning("prompt", "speaker", "mel")
        seed, duplex = call.request.need("seed", int), call.request["task"] == "duplex"
        done, listener, utterance = (
            call.emitted[-1]["offset"] if call.emitted else -1,
            PlaybackClock(),
            None,
        )
        # The voice is read while the thinker is still at work.
        await self._worker.submit((_Utterance(voice, seed), [], False), due=listener.due)
        # After a restart, the utterance is decoded again to rebuild its memory.
        async for number, chunk in numbered(call.inputs, call.consumed):
            if begins := utterance is None:
                utterance, first = _Utterance(voice, seed + number), number
            assert utterance
            codes, ends, parts = utterance.codes, chunk.need("ends", bool), [NOTHING]
            codes += chunk.array("codes").tolist()
            while len(codes) >= LOOKAHEAD + (FEWEST if duplex and begins else CODES_PER_SECOND):
                step = codes[: LOOKAHEAD + CODES_PER_SECOND]
                parts.append(await self._worker.submit((utterance, step, False), due=listener.due))
                del codes[: len(step) - LOOKAHEAD]
            if ends and (utterance.seam or len(codes) > LOOKAHEAD):
                parts.append(await self._worker.submit((utterance, codes, True), due=listener.due))
            utterance = None if ends else utterance
            audio = np.concatenate(parts)
            if duplex and len(audio) and not ends:  # or it would run out before the next unit
                audio = np.pad(audio, (max(SAMPLE_RATE - len(audio), 0), 0))
            if number > done:
                listener.give(len(audio) / SAMPLE_RATE)
                yield Payload(
                    {name: chunk.get(name) for name in ("words", "unit", "reply", "segment")},
                    offset=number,
                    audio=audio,
                    sample_rate=SAMPLE_RATE,
                    ends=ends,
                    consumed=number + 1 if ends else first,
                )

    def check_health(self) -> None:
        self._worker.check_health()

    @torch.inference_mode()
    def _step(self, utterance: _Utterance, codes: list[int], last: bool) -> Array:
        place, voice = self._place, utterance.voice
        if not utterance.past:
            key = sha256(b"".join(voice[name].tobytes() for name in ("prompt", "speaker", "mel")))
            utterance.past = self._voices.get(key.digest(), lambda: self._read(voice)).copy()
        if not codes:
            return NOTHING
        past = utterance.past
        mel = self._flow(place.exact(codes), place.floats(voice["speaker"]), past, last).T
        if utterance.seam:
            mel = torch.cat([utterance.seam[0], mel], dim=1)
        first = past.frames - past.voice_frames - mel.shape[1]
        noise = self._hift.noise(utterance.seed, first, mel.shape[1])
        source = self._hift.source(mel, place.floats(noise))
        if utterance.seam:
            source[:OVERLAP] = utterance.seam[1]
        audio = self._hift(mel, source)
        if utterance.seam:
            audio[:OVERLAP] = audio[:OVERLAP] * self._fade[0] + utterance.seam[2] * self._fade[1]
        utterance.seam = mel[:, -OVERLAP // MEL_HOP :], source[-OVERLAP:], audio[-OVERLAP:]
        return as_array(
            (audio if last else audio[:-OVERLAP]).clamp(-1, 1)
        )  # the fade can overshoot

    def _read(self, voice: Payload) -> Past:
        place, past = self._place, Past(len(voice["mel"]))
        codes = place.exact([*voice["prompt"].tolist(), *SILENCE])
        self._flow(codes, place.floats(voice["speaker"]), past, False, place.floats(voice["mel"]))
        return past
