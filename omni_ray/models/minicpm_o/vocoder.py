"""The vocoder stage: codes to audio, by streaming flow matching and HiFT."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import numpy as np
import torch
from cachetools import LRUCache, cached

from omni_ray.messages import AudioChunk, DuplexAudio, Stream, VocoderOptions
from omni_ray.models.common.speech.execution import Execution
from omni_ray.models.common.speech.hift import Hift
from omni_ray.models.common.speech.messages import FlowVoice
from omni_ray.models.common.speech.shapes import (
    CODES_PER_SECOND,
    LOOKAHEAD,
    SAMPLE_RATE,
    HiftShape,
    PitchShape,
)
from omni_ray.models.minicpm_o import MiniOptions
from omni_ray.models.minicpm_o.decoder import SILENCE, DecoderState, MiniDecoder, MiniStep
from omni_ray.models.minicpm_o.flow import MiniFlow
from omni_ray.models.minicpm_o.layout import ASSETS, FLOW, MiniLayout
from omni_ray.models.minicpm_o.messages import MiniCodes
from omni_ray.payload import Array
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Vocoder
from omni_ray.weights.pickles import fold_weight_norms, load_tensors, read_pickle
from omni_ray.weights.safetensors import missing_tensors

FEWEST = 5  # codes that are worth a step, at the start of a turn
VOICES_KEPT = 2
NOTHING = np.zeros(0, np.float32)


@dataclass
class _UtteranceState:
    voice: FlowVoice
    decoded: DecoderState | None = None  # None until its voice is prefilled
    codes: list[int] = field(default_factory=lambda: list(SILENCE))  # not yet decoded


VocoderStep = tuple[_UtteranceState, list[int], bool]  # its next codes, and whether they are last


class MiniVocoder(Vocoder[MiniCodes]):
    """Decodes a second at a time, and crossfades each seam."""

    input_type = MiniCodes

    def __init__(
        self, layout: MiniLayout, runtime: Runtime, options: MiniOptions | None = None
    ) -> None:
        options = options or MiniOptions()
        execution = self._execution = Execution.of(
            runtime, options.vocoder_precision, options.compile, options.max_batch
        )
        device = execution.place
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
        self._decoder = MiniDecoder(self._flow, self._hift, execution)
        self._voice_cache = cached(LRUCache(VOICES_KEPT), FlowVoice.digest)(self._decoder.prefill)
        self._batcher = Batcher(self._run, runtime, execution.max_batch)
        trial = _UtteranceState(FlowVoice.for_warm_up(layout.flow.spk_embed_dim))
        for codes in ([], [0] * 10):
            self._batcher.warm_up((trial, codes, False))

    async def vocode(
        self, call: Call, options: VocoderOptions, inputs: AsyncIterator[MiniCodes]
    ) -> Stream[AudioChunk]:
        voice, playback, utterance = await call.voice(FlowVoice), PlaybackClock(), None
        duplex, submit = call.task == "duplex", self._batcher.submit
        # Prefill the voice while the thinker is still at work.
        await submit((blank := _UtteranceState(voice), [], False), kind=id(blank), due=playback.due)
        assert blank.decoded
        # After a restart, the utterance is decoded again to rebuild its caches.
        async for number, chunk in numbered(inputs, call.consumed):
            if utterance is None:
                decoded = DecoderState(voice, call.seed + number, blank.decoded.cache)
                utterance, first = _UtteranceState(voice, decoded), number
            silence: Array = np.zeros(chunk.silence * SAMPLE_RATE // CODES_PER_SECOND, np.float32)
            codes, parts = utterance.codes, [silence]
            codes += chunk.codes.tolist()
            needed = FEWEST if duplex and number == first else CODES_PER_SECOND
            while len(codes) >= LOOKAHEAD + needed:
                step = codes[: LOOKAHEAD + CODES_PER_SECOND]
                parts.append(await submit((utterance, step, False), due=playback.due))
                del codes[: len(step) - LOOKAHEAD]
            if chunk.ends:
                if (utterance.decoded and utterance.decoded.seam) or len(codes) > LOOKAHEAD:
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
    def _run(self, steps: list[VocoderStep]) -> list[Array]:
        """Decode a batch of steps, or prefill one voice."""
        batch = [MiniStep(it.decoded, codes, last) for it, codes, last in steps if it.decoded]
        if not batch:
            [(blank, _, _)] = steps
            blank.decoded = DecoderState(blank.voice, 0, self._voice_cache(blank.voice))
            return [NOTHING]
        results = self._decoder.decode(batch)
        clips = self._execution.to_host([audio for audio, _ in results])
        for (state, _, _), (_, decoded) in zip(steps, results, strict=True):
            state.decoded = decoded  # only now that nothing can fail
        return clips
