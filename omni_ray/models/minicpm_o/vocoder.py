"""The vocoder stage: codes to audio, by streaming flow matching and HiFT."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from hashlib import sha256

import numpy as np
import torch
from cachetools import LRUCache, cached

from omni_ray.messages import AudioChunk, DuplexAudio, Stream, VocoderOptions
from omni_ray.models.common.speech.hift import Hift
from omni_ray.models.common.speech.messages import FlowVoice
from omni_ray.models.common.speech.shapes import (
    CODES_PER_SECOND,
    LOOKAHEAD,
    MEL_HOP,
    SAMPLE_RATE,
    HiftShape,
    PitchShape,
)
from omni_ray.models.minicpm_o.conformer import FlowCache
from omni_ray.models.minicpm_o.flow import MiniFlow
from omni_ray.models.minicpm_o.layout import ASSETS, FLOW, MiniLayout
from omni_ray.models.minicpm_o.messages import MiniCodes
from omni_ray.payload import Array
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement, as_array
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Vocoder
from omni_ray.weights.pickles import fold_weight_norms, load_tensors, read_pickle
from omni_ray.weights.safetensors import missing_tensors

SILENCE = [4218] * LOOKAHEAD
FEWEST = 5  # codes that are worth a step, at the start of a turn
OVERLAP = 8 * MEL_HOP  # samples that the next step decodes again, for a crossfade
VOICES_KEPT = 2
NOTHING = np.zeros(0, np.float32)


@dataclass
class _UtteranceState:
    voice: FlowVoice
    seed: int
    codes: list[int] = field(default_factory=lambda: list(SILENCE))  # not yet decoded
    cache: FlowCache | None = None
    seam: tuple[torch.Tensor, ...] = ()  # the overlap's mel, source and audio


VocoderStep = tuple[_UtteranceState, list[int], bool]  # its next codes, and whether they are last


class MiniVocoder(Vocoder[MiniCodes]):
    """Decodes a second at a time, and crossfades each seam."""

    input_type = MiniCodes

    def __init__(self, layout: MiniLayout, runtime: Runtime) -> None:
        device = self._device = Placement.of(runtime, "float32")
        flow, hift = (read_pickle(layout.checkpoint.path(ASSETS + f)) for f in (FLOW, layout.hift))
        self._flow = load_tensors(
            lambda: MiniFlow(layout.flow), fold_weight_norms(flow), FLOW, device
        )
        tensors = fold_weight_norms(hift, "generator.")
        # It has no config, so its widths are read from its tensors.
        biases = "conv_pre.bias", "f0_predictor.condnet.0.bias"
        if missing := set(biases) - tensors.keys():
            raise missing_tensors(layout.hift, missing)
        base, pitch = (len(tensors[name]) for name in biases)
        shape = HiftShape(base_channels=base, f0_predictor=PitchShape(cond_channels=pitch))
        self._hift = load_tensors(lambda: Hift(shape, causal=False), tensors, layout.hift, device)
        self._fade = device.floats(np.hamming(2 * OVERLAP)).chunk(2)
        self._voice_cache = cached(LRUCache(VOICES_KEPT), key=_digest)(self._prefill)
        self._batcher = Batcher[VocoderStep, Array](lambda b: [self._step(*s) for s in b], runtime)
        voice = FlowVoice.for_warm_up(layout.flow.spk_embed_dim)
        self._batcher.warm_up((_UtteranceState(voice, 0), [0] * 10, False))

    async def vocode(
        self, call: Call, options: VocoderOptions, inputs: AsyncIterator[MiniCodes]
    ) -> Stream[AudioChunk]:
        voice, playback, utterance = await call.voice(FlowVoice), PlaybackClock(), None
        duplex, submit = call.task == "duplex", self._batcher.submit
        # Prefill the voice while the thinker is still at work.
        await submit((_UtteranceState(voice, call.seed), [], False), due=playback.due)
        # After a restart, the utterance is decoded again to rebuild its caches.
        async for number, chunk in numbered(inputs, call.consumed):
            if utterance is None:
                utterance, first = _UtteranceState(voice, call.seed + number), number
            codes, parts = utterance.codes, [NOTHING]
            codes += chunk.codes.tolist()
            needed = FEWEST if duplex and number == first else CODES_PER_SECOND
            while len(codes) >= LOOKAHEAD + needed:
                step = codes[: LOOKAHEAD + CODES_PER_SECOND]
                parts.append(await submit((utterance, step, False), due=playback.due))
                del codes[: len(step) - LOOKAHEAD]
            if chunk.ends:
                if utterance.seam or len(codes) > LOOKAHEAD:
                    parts.append(await submit((utterance, codes, True), due=playback.due))
                utterance = None
            audio = np.concatenate(parts)
            if duplex and len(audio) and not chunk.ends:  # or it would run out before the next unit
                audio = np.pad(audio, (max(SAMPLE_RATE - len(audio), 0), 0))
            if number > call.last_offset:
                playback.add_audio(len(audio) / SAMPLE_RATE)
                out = AudioChunk(
                    offset=number,
                    audio=audio,
                    sample_rate=SAMPLE_RATE,
                    words=chunk.words,
                    ends=chunk.ends,
                    consumed=number + 1 if chunk.ends else first,
                )
                if chunk.unit is not None:
                    unit, reply, segment = chunk.unit, chunk.reply, chunk.segment
                    out = DuplexAudio(**out, unit=unit, reply=reply, segment=segment)
                yield out

    def check_health(self) -> None:
        self._batcher.check_health()

    @torch.inference_mode()
    def _step(self, utterance: _UtteranceState, codes: list[int], last: bool) -> Array:
        """Decode the next codes, holding back the overlap unless they are the last."""
        device, voice = self._device, utterance.voice
        cache = utterance.cache = utterance.cache or self._voice_cache(voice).copy()
        if not codes:
            return NOTHING
        mel = self._flow(device.tensor(codes), device.floats(voice.speaker), cache, last).T
        if utterance.seam:
            mel = torch.cat([utterance.seam[0], mel], dim=1)
        first = cache.frames - cache.voice_frames - mel.shape[1]
        noise = self._hift.noise(utterance.seed, first, mel.shape[1])
        source = self._hift.source(mel, device.floats(noise))
        if utterance.seam:
            source[:OVERLAP] = utterance.seam[1]
        audio = self._hift(mel, source)
        if utterance.seam:
            audio[:OVERLAP] = audio[:OVERLAP] * self._fade[0] + utterance.seam[2] * self._fade[1]
        utterance.seam = mel[:, -OVERLAP // MEL_HOP :], source[-OVERLAP:], audio[-OVERLAP:]
        finished = audio if last else audio[:-OVERLAP]
        return as_array(finished.clamp(-1, 1))  # the crossfade can overshoot

    def _prefill(self, voice: FlowVoice) -> FlowCache:
        device, cache = self._device, FlowCache(len(voice.mel))
        codes = device.tensor([*voice.prompt.tolist(), *SILENCE])
        self._flow(codes, device.floats(voice.speaker), cache, False, device.floats(voice.mel))
        return cache


def _digest(voice: FlowVoice) -> bytes:
    return sha256(voice.prompt.tobytes() + voice.speaker.tobytes() + voice.mel.tobytes()).digest()
