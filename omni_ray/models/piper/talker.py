"""Piper's talker: cuts text into clauses, and sends the vocoder a `LatentChunk` for each."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.sampling import rng_at
from omni_ray.messages import Stream, TalkerOptions, TextInput, WordTime
from omni_ray.models.piper import PiperSpeaker
from omni_ray.models.piper.graph import VoiceGraph
from omni_ray.models.piper.messages import ClauseLatent, LatentChunk, PiperTalkerResume
from omni_ray.models.piper.phonemes import Phonemiser
from omni_ray.payload import Array
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.onnx_session import open_session
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Talker
from omni_ray.text.clauses import clauses
from omni_ray.text.spoken import spoken_words


@dataclass(frozen=True)
class _ClauseJob:
    options: TalkerOptions
    seed: int
    text: str
    number: int
    offset: int  # in latent frames


class PiperTalker(Talker[TextInput]):
    """Runs VITS's text encoder and duration predictor, and samples a latent from their prior."""

    input_type = TextInput

    def __init__(
        self, checkpoint: Checkpoint, speakers: Mapping[str, PiperSpeaker], runtime: Runtime
    ) -> None:
        self._speakers = speakers
        self._batcher = Batcher[_ClauseJob, LatentChunk | None](
            lambda jobs: [self._sample_latent(job) for job in jobs], runtime
        )
        self._priors: dict[str, _VoicePrior] = {}
        for name, speaker in speakers.items():
            if speaker.file not in self._priors:
                self._priors[speaker.file] = _VoicePrior(checkpoint, speaker, runtime)
                self._batcher.warm_up(_ClauseJob(TalkerOptions(voice=name), 0, "1, 2, 3.", 0, 0))

    async def talk(
        self, call: Call, options: TalkerOptions, inputs: AsyncIterator[TextInput]
    ) -> Stream[LatentChunk]:
        resume = call.resume_state(PiperTalkerResume)
        clauses_done, offset = (resume.clauses_done, resume.frames_done) if resume else (0, 0)
        config = self._priors[self._speakers[options.voice].file].phonemiser.config
        playback = PlaybackClock()
        async for number, text in numbered(clauses(inputs), 0):
            if number < clauses_done:
                continue
            job = _ClauseJob(options, call.seed, text, number, offset)
            if chunk := await self._batcher.submit(job, due=playback.due):
                frames = chunk.bulk.latent.shape[1]
                offset += frames
                playback.add_audio(frames * config.hop_length / config.sample_rate)
                yield chunk

    def check_health(self) -> None:
        self._batcher.check_health()

    def _sample_latent(self, job: _ClauseJob) -> LatentChunk | None:
        """None if the clause has nothing to say."""
        speaker = self._speakers[job.options.voice]
        prior = self._priors[speaker.file]
        phonemiser, config = prior.phonemiser, prior.phonemiser.config
        words = spoken_words(job.text, phonemiser.english)
        if not (phonemes := words and phonemiser.phonemes(words)):
            return None
        rng = rng_at(job.seed, "talker", job.number)
        mean, log_std, durations = prior.predict(phonemiser.ids(phonemes), speaker.number, rng)
        # Scaling the running total keeps the speed exact; the model would round each duration up.
        edges = np.round(np.cumsum([0, *durations]) / job.options.speed).astype(int)
        if not edges[-1]:
            return None
        latent = np.repeat(mean, np.diff(edges), axis=1)
        noise = rng.standard_normal(latent.shape, np.float32) * np.float32(config.noise_scale)
        latent += noise * np.repeat(np.exp(log_std), np.diff(edges), axis=1)
        word_times = None
        if job.options.words:
            times = (job.offset + edges) * config.hop_length / config.sample_rate
            word_times = [
                WordTime(word=word.written, start=times[start], end=times[end])
                for word, (start, end) in zip(words, phonemiser.spans(words, phonemes), strict=True)
                if any(character.isalnum() for character in word.written)
            ]
        resume = PiperTalkerResume(clauses_done=job.number + 1, frames_done=job.offset + edges[-1])
        return LatentChunk(
            offset=job.offset, bulk=ClauseLatent(latent=latent), words=word_times, resume=resume
        )


class _VoicePrior:
    def __init__(self, checkpoint: Checkpoint, speaker: PiperSpeaker, runtime: Runtime) -> None:
        graph = VoiceGraph(checkpoint.path(speaker.file))
        self.phonemiser = Phonemiser(speaker.config)
        self._has_speakers = graph.has_speakers
        self._session = open_session(graph.prior(), runtime.threads, gpu=bool(runtime.gpus))

    def predict(self, ids: list[int], speaker: int, rng: np.random.Generator) -> list[Array]:
        """Each phoneme id's mean, log standard deviation, and duration in frames."""
        config = self.phonemiser.config
        inputs: dict[str, Array] = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.array([0, config.length_scale, config.noise_w_scale], np.float32),
            "cut.noise": rng.standard_normal((1, 2, len(ids)), np.float32),
        }
        if self._has_speakers:
            inputs["sid"] = np.array([speaker])
        mean, log_std, durations = self._session.run(None, inputs)
        return [mean[0], log_std[0], durations[0, 0].astype(int)]
