"""Decodes the next codes of a batch of utterances, by streaming flow matching and HiFT."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from omni_ray.models.common.speech.execution import Execution
from omni_ray.models.common.speech.hift import Hift
from omni_ray.models.common.speech.hift_batch import BatchedHift, HiftWindow
from omni_ray.models.common.speech.messages import FlowVoice
from omni_ray.models.common.speech.shapes import (
    CODES_PER_SECOND,
    FRAMES_PER_CODE,
    LOOKAHEAD,
    MEL_HOP,
)
from omni_ray.models.common.speech.solver import FlowJob, Solver
from omni_ray.models.minicpm_o.conformer import TAIL, FlowCache
from omni_ray.models.minicpm_o.flow import MiniDit, MiniFlow

SILENCE = [4218] * LOOKAHEAD
OVERLAP_FRAMES = 8  # that the next step decodes again, for a crossfade
OVERLAP = OVERLAP_FRAMES * MEL_HOP
LONGEST_STEP = FRAMES_PER_CODE * (CODES_PER_SECOND + LOOKAHEAD)


class Seam(NamedTuple):
    """The end of a step, which the next one overlaps."""

    mel: Tensor
    source: Tensor
    audio: Tensor


@dataclass(frozen=True)
class DecoderState:
    """Its state between steps. A step makes a new one, so a failed step changes nothing."""

    voice: FlowVoice
    seed: int
    cache: FlowCache
    seam: Seam | None = None


class MiniStep(NamedTuple):
    utterance: DecoderState
    codes: Sequence[int]
    last: bool


class MiniDecoder:
    def __init__(self, flow: MiniFlow, hift: Hift, execution: Execution) -> None:
        dit, place = flow.decoder["estimator"], execution.place
        assert isinstance(dit, MiniDit)
        self._flow, self._hift, self._place = flow, hift, place
        self._solver = Solver(dit, flow.guidance, execution, [LONGEST_STEP])
        self._fade = place.floats(np.hamming(2 * OVERLAP)).chunk(2)
        self._run_hift = BatchedHift(
            self._hift_step,
            execution,
            [OVERLAP_FRAMES + LONGEST_STEP],
            place.floats(np.zeros(OVERLAP)),
            capturable=not torch.version.hip,  # MIOpen cannot capture a transposed convolution
        )

    def prefill(self, voice: FlowVoice) -> FlowCache:
        """The cache with which each utterance in this voice starts."""
        blank = DecoderState(voice, 0, FlowCache(len(voice.mel)))
        step = MiniStep(blank, [*voice.prompt.tolist(), *SILENCE], False)
        [(_, cache)] = self._solve([step], self._place.floats(voice.mel))
        return cache

    @torch.inference_mode()
    def decode(self, steps: Sequence[MiniStep]) -> list[tuple[Tensor, DecoderState]]:
        """Each step's audio and next state. The overlap is held back, unless the step is last."""
        sizes = [(it.utterance.cache.voice_frames + TAIL, LONGEST_STEP) for it in steps]
        solved: list[tuple[Tensor, FlowCache]] = []
        while (done := len(solved)) < len(steps):
            solved += self._solve(steps[done : done + self._solver.fitting(sizes[done:])])
        windows = []
        for step, (mel, cache) in zip(steps, solved, strict=True):
            seam = step.utterance.seam
            mel = torch.cat([seam.mel, mel]) if seam else mel
            first = cache.frames - cache.voice_frames - len(mel)
            known, carry = (OVERLAP_FRAMES, seam.source) if seam else (0, None)
            windows.append(HiftWindow(mel, step.utterance.seed, first, known, carry))
        results = []
        for n, outputs in enumerate(self._run_hift(windows)):
            (before, _, last), mel = steps[n], windows[n].mel
            audio, source = (output[: len(mel) * MEL_HOP] for output in outputs)
            if before.seam:
                audio[:OVERLAP].mul_(self._fade[0]).addcmul_(before.seam.audio, self._fade[1])
            seam = Seam(mel[-OVERLAP_FRAMES:], source[-OVERLAP:], audio[-OVERLAP:])
            finished = (audio if last else audio[:-OVERLAP]).clamp(-1, 1)  # a fade can overshoot
            results.append((finished, DecoderState(before.voice, before.seed, solved[n][1], seam)))
        return results

    def _solve(
        self, steps: Sequence[MiniStep], known: Tensor | None = None
    ) -> list[tuple[Tensor, FlowCache]]:
        """Each step's mel frames, and its cache with those added."""
        place, caches = self._place, [step.utterance.cache.copy() for step in steps]
        codes = place.tensor([code for step in steps for code in step.codes])
        rows = codes.split([len(step.codes) for step in steps])
        speakers = place.floats(np.stack([step.utterance.voice.speaker for step in steps]))
        lasts, jobs = [step.last for step in steps], []
        conditions = self._flow(rows, speakers, caches, lasts, known)
        for new, cache, last in zip(conditions, caches, lasts, strict=True):
            start = min(cache.frames, cache.voice_frames + TAIL)
            into = None if last else self._solver.new_cache(len(new))
            jobs.append(FlowJob(new, start, cache.solved[::-1], into))
        *_, mels = self._solver.solve(jobs)
        for job, cache in zip(jobs, caches, strict=True):
            cache.frames += len(job.conditions)
            if job.into:
                cache.add_solved(job.into)
        return [(mels[n, : len(new)], caches[n]) for n, new in enumerate(conditions)]

    def _hift_step(
        self, mel: Tensor, picks: Tensor, frames: Tensor, known: Tensor, seams: Tensor
    ) -> tuple[Tensor, Tensor]:
        source = self._hift.source(mel, self._hift.noise_at(picks), frames)
        source[:, :OVERLAP] = torch.where(known[:, None] > 0, seams, source[:, :OVERLAP])
        return self._hift(mel, source, frames), source
