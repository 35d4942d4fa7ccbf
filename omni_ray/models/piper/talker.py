"""Piper's talker: cuts text into clauses, and sends the vocoder a `LatentChunk` for each."""

from collections.abc import Mapping

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.sampling import rng_at
from omni_ray.messages import WordTime
from omni_ray.models.common.clause_talker import ClauseJob, ClauseTalker, frame_edges
from omni_ray.models.piper import PiperSpeaker
from omni_ray.models.piper.graph import VoiceGraph
from omni_ray.models.piper.messages import ClauseLatent, LatentChunk
from omni_ray.models.piper.phonemes import Phonemiser
from omni_ray.payload import Array
from omni_ray.runtime.onnx_session import open_session
from omni_ray.stages import Runtime
from omni_ray.text.pauses import COMMA

OWN_PAUSE = 0.15  # seconds; about the silence at the two ends of a clause


class PiperTalker(ClauseTalker):
    """Runs VITS's text encoder and duration predictor, and samples a latent from their prior."""

    def __init__(
        self, checkpoint: Checkpoint, speakers: Mapping[str, PiperSpeaker], runtime: Runtime
    ) -> None:
        super().__init__(runtime)
        self._speakers = speakers
        self._priors: dict[str, _VoicePrior] = {}
        for name, speaker in speakers.items():
            if speaker.file not in self._priors:
                self._priors[speaker.file] = _VoicePrior(checkpoint, speaker, runtime)
                self._warm_up(name)

    def _frame_seconds(self, voice: str) -> float:
        config = self._priors[self._speakers[voice].file].phonemiser.config
        return config.hop_length / config.sample_rate

    def _locale(self, voice: str) -> str:
        return self._priors[self._speakers[voice].file].phonemiser.locale

    def _empty_chunk(self, job: ClauseJob) -> LatentChunk:
        return LatentChunk(
            offset=job.offset, bulk=ClauseLatent(latent=np.zeros((0, 0), np.float32))
        )

    def _predict(self, job: ClauseJob) -> LatentChunk | None:
        speaker = self._speakers[job.options.voice]
        prior = self._priors[speaker.file]
        phonemiser, config = prior.phonemiser, prior.phonemiser.config
        phonemes = phonemiser.phonemes(job.words)
        if not any(phoneme[0].isalnum() for phoneme in phonemes):
            return None
        rng = rng_at(job.seed, "talker", job.number)
        mean, log_std, durations = prior.predict(phonemiser.ids(phonemes), speaker.number, rng)
        _limit_commas(durations, phonemes, phonemiser)
        edges = frame_edges(durations, job.options.speed)
        if not edges[-1]:
            return None
        latent = np.repeat(mean, np.diff(edges), axis=1)
        noise = rng.standard_normal(latent.shape, np.float32) * np.float32(config.noise_scale)
        latent += noise * np.repeat(np.exp(log_std), np.diff(edges), axis=1)
        word_times = None
        if job.options.words:
            times = (job.offset + edges) * config.hop_length / config.sample_rate
            spans = phonemiser.spans(job.words, phonemes)
            word_times = [
                WordTime(word=word.written, start=times[start], end=times[end])
                for word, (start, end) in zip(job.words, spans, strict=True)
                if word.is_timed
            ]
        resume = job.resume_after(edges[-1], OWN_PAUSE / job.options.speed)
        return LatentChunk(
            offset=job.offset, bulk=ClauseLatent(latent=latent), words=word_times, resume=resume
        )


def _limit_commas(durations: Array, phonemes: list[str], phonemiser: Phonemiser) -> None:
    """Some voices rest longer at a comma than a reader does at a full stop."""
    longest = COMMA.seconds * phonemiser.config.sample_rate / phonemiser.config.hop_length
    for index, phoneme in enumerate(phonemes):
        if phoneme in (",", ";", ":"):  # the pause lies on it, and on the space after it
            pause = slice(*(phonemiser.id_index(phonemes, at) for at in (index, index + 2)))
            if (frames := durations[pause].sum()) > longest:
                durations[pause] = np.ceil(durations[pause] * longest / frames)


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
