"""Kokoro's vocoder: turns each `ProsodyChunk` into audio, a long one in windows that grow."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from omni_ray.messages import AudioChunk, Stream, VocoderOptions
from omni_ray.models.common.onnx_convolutions import BlockedConvolutions
from omni_ray.models.kokoro.graph import KokoroGraph
from omni_ray.models.kokoro.messages import (
    FRAME,
    SAMPLE_RATE,
    ClauseProsody,
    KokoroVocoderResume,
    ProsodyChunk,
    blank_prosody,
)
from omni_ray.models.kokoro.windows import generator_frames, window_end
from omni_ray.payload import Array
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.onnx_session import open_session
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Vocoder

LATENT_RATE = 2  # values a frame
STFT_SIZE = 20  # samples
FADE_IN = np.linspace(0, 1, FRAME, dtype=np.float32)
START = KokoroVocoderResume(frames_done=0, overlap=np.zeros(0, np.float32))


@dataclass
class _Clause:
    prosody: ClauseProsody
    # The decoder's latent and harmonic source for all of it, so that windows agree in phase.
    decoded: list[Array] | None = None


class KokoroVocoder(Vocoder[ProsodyChunk]):
    """Runs StyleTTS 2's decoder and its iSTFTNet generator."""

    input_type = ProsodyChunk

    def __init__(self, graph_path: Path, whole_clauses: bool, runtime: Runtime) -> None:
        self._whole_clauses = whole_clauses
        graph, gpu = KokoroGraph(graph_path), bool(runtime.gpus)
        self._decoder = open_session(graph.decoder(), runtime.threads, gpu)
        self._stft = open_session(graph.stft(), runtime.threads, gpu)
        generator = graph.generator(None if gpu else BlockedConvolutions)
        self._generator = open_session(generator, runtime.threads, gpu)
        self._batcher = Batcher[tuple[_Clause, int, int], Array](
            lambda windows: [self._generate(*window) for window in windows], runtime
        )
        self._batcher.warm_up((_Clause(blank_prosody(4)), 0, 4))

    async def vocode(
        self, call: Call, options: VocoderOptions, inputs: AsyncIterator[ProsodyChunk]
    ) -> Stream[AudioChunk]:
        state = call.resume_state(KokoroVocoderResume) or START
        playback = PlaybackClock()
        async for number, chunk in numbered(inputs, call.consumed):
            clause, frames = _Clause(chunk.bulk), chunk.bulk.frames
            energy = chunk.bulk.energy[chunk.bulk.skipped * LATENT_RATE :][: frames * LATENT_RATE]
            if (pause := chunk.offset - state.frames_done) > 0:
                playback.add_audio(pause * FRAME / SAMPLE_RATE)
                state = replace(START, frames_done=chunk.offset)
                yield AudioChunk(
                    offset=(chunk.offset - pause) * FRAME,
                    audio=np.zeros(pause * FRAME, np.float32),
                    sample_rate=SAMPLE_RATE,
                    consumed=number,
                    resume=state,
                )
            while (start := state.frames_done - chunk.offset) < frames:
                end = window_end(energy, start, state.frames_done, chunk.speed)
                end = frames if self._whole_clauses else end
                made = await self._batcher.submit((clause, start, end), due=playback.due)
                audio, overlap = np.split(made, [(end - start) * FRAME])
                if start:
                    audio[:FRAME] = audio[:FRAME] * FADE_IN + state.overlap * (1 - FADE_IN)
                playback.add_audio(len(audio) / SAMPLE_RATE)
                state = KokoroVocoderResume(frames_done=chunk.offset + end, overlap=overlap)
                yield AudioChunk(
                    offset=(chunk.offset + start) * FRAME,
                    audio=audio,
                    sample_rate=SAMPLE_RATE,
                    words=chunk.words if start == 0 else None,
                    consumed=number + 1 if end == frames else number,
                    resume=state,
                )

    def check_health(self) -> None:
        self._batcher.check_health()

    def _generate(self, clause: _Clause, start: int, end: int) -> Array:
        """The audio of these frames, and of the next one if the clause has it."""
        prosody = clause.prosody
        if clause.decoded is None:
            inputs = {
                "cut.features": np.repeat(prosody.text, prosody.durations, axis=1)[None],
                "cut.pitch": prosody.pitch[None],
                "cut.energy": prosody.energy[None],
                "style": prosody.style,
            }
            clause.decoded = self._decoder.run(None, inputs)
        latent, source = clause.decoded
        total, is_last = int(prosody.durations.sum()), end == prosody.frames
        start, end = start + prosody.skipped, end + prosody.skipped
        frames = generator_frames(start, total if is_last else end, total, prosody.skipped)
        inputs = {
            "cut.latent": _gather(latent, frames),
            "cut.harmonics": self._harmonics(source, frames),
            "style": prosody.style,
        }
        audio: Array = self._generator.run(None, inputs)[0][0]
        return audio[frames.index(start) * FRAME :][: (end + 1 - start) * FRAME]

    def _harmonics(self, source: Array, frames: list[int]) -> Array:
        """The STFT of only these frames, as that of a whole clause would hold up its first audio.

        Each run of frames gives one value more than its own, and only the last run's is kept.
        """
        spectra = []
        for run in np.split(frames, np.flatnonzero(np.diff(frames) != 1) + 1):
            samples = source[:, run[0] * FRAME : (run[-1] + 1) * FRAME + STFT_SIZE]
            spectra += self._stft.run(None, {"cut.source": samples})
        return np.concatenate([*(it[..., :-1] for it in spectra[:-1]), spectra[-1]], axis=-1)


def _gather(latent: Array, frames: list[int]) -> Array:
    indices = np.array(frames)[:, None] * LATENT_RATE + np.arange(LATENT_RATE)
    gathered: Array = latent.take(indices.ravel(), axis=-1)
    return gathered
