"""Text in, one latent for each clause out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.onnx.session import open_session
from omni_ray.engines.sampling import rng_at
from omni_ray.models.piper import Speaker
from omni_ray.models.piper.graph import VoiceGraph
from omni_ray.models.piper.phonemes import Phonemiser
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Chunks, Runtime
from omni_ray.text.clauses import clauses
from omni_ray.text.spoken import spoken_words


@dataclass(frozen=True)
class _Clause:
    request: Payload
    text: str
    number: int
    offset: int  # in frames


class PiperTalker:
    def __init__(
        self, checkpoint: Checkpoint, speakers: Mapping[str, Speaker], runtime: Runtime
    ) -> None:
        self._speakers = speakers
        self._worker = Batcher[_Clause, Payload | None](
            lambda batch: [*map(self._say, batch)], runtime
        )
        self._priors: dict[str, _Prior] = {}
        for name, speaker in speakers.items():
            if speaker.file not in self._priors:
                self._priors[speaker.file] = _Prior(checkpoint, speaker, runtime.threads)
                self._worker.warm_up(_Clause(Payload(voice=name, seed=0), "1, 2, 3.", 0, 0))

    async def run(self, call: Call) -> Chunks:
        last = call.emitted[-1] if call.emitted else Payload(clause=-1, offset=0, frames=0)
        offset = last["offset"] + last["frames"]
        listener = PlaybackClock()
        async for number, text in numbered(clauses(call.inputs), 0):
            if number <= last["clause"]:
                continue
            if chunk := await self._worker.submit(
                _Clause(call.request, text, number, offset), due=listener.due
            ):
                offset += chunk["frames"]
                listener.give(chunk["seconds"])
                yield chunk

    def check_health(self) -> None:
        self._worker.check_health()

    def _say(self, clause: _Clause) -> Payload | None:
        request = clause.request
        speaker = self._speakers[request.need("voice", str)]
        prior = self._priors[speaker.file]
        phonemiser, config = prior.phonemiser, prior.phonemiser.config
        words = spoken_words(clause.text, phonemiser.english)
        if not (phonemes := words and phonemiser.phonemes(words)):
            return None
        random = rng_at(request.need("seed", int), "talker", clause.number)
        mean, log_spread, lengths = prior.predict(phonemiser.ids(phonemes), speaker.number, random)
        # Scaling the running total keeps the speed exact; the model would round each length up.
        edges = np.round(np.cumsum([0, *lengths]) / request.option("speed", float, 1.0)).astype(int)
        latent = np.repeat(mean, np.diff(edges), axis=1)
        noise = random.standard_normal(latent.shape, np.float32) * np.float32(config.noise_scale)
        latent += noise * np.repeat(np.exp(log_spread), np.diff(edges), axis=1)
        if not edges[-1]:
            return None
        times = (clause.offset + edges) * config.hop_length / config.sample_rate
        timed = None
        if request.option("words", bool, False):
            timed = [
                {"word": word.written, "start": times[start], "end": times[end]}
                for word, (start, end) in zip(words, phonemiser.spans(words, phonemes), strict=True)
                if any(character.isalnum() for character in word.written)
            ]
        return Payload(
            offset=clause.offset,
            frames=edges[-1],
            seconds=times[-1] - times[0],
            clause=clause.number,
            words=timed,
            bulk={"latent": latent},
        )


class _Prior:
    def __init__(self, checkpoint: Checkpoint, speaker: Speaker, threads: int) -> None:
        graph = VoiceGraph(checkpoint.path(speaker.file))
        self.phonemiser = Phonemiser(speaker.config)
        self._has_speakers = graph.has_speakers
        self._session = open_session(graph.prior(), threads)

    def predict(self, ids: list[int], speaker: int, random: np.random.Generator) -> list[Array]:
        """Each id's mean, log spread and length in frames."""
        config = self.phonemiser.config
        inputs: dict[str, Any] = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.array([0, config.length_scale, config.noise_w_scale], np.float32),
            "cut.noise": random.standard_normal((1, 2, len(ids)), np.float32),
        }
        if self._has_speakers:
            inputs["sid"] = np.array([speaker])
        mean, log_spread, lengths = self._session.run(None, inputs)
        return [mean[0], log_spread[0], lengths[0, 0].astype(int)]
