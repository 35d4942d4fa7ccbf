"""Voice resolution: turns the name or clip in a request into a voice that the model can use."""

import asyncio
import hashlib
from concurrent.futures import Executor
from dataclasses import replace

from cachetools import LRUCache

from omni_ray.media import samples
from omni_ray.messages import TranscribeOptions
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.pipeline.transcripts import collect_text, transcribe_audio
from omni_ray.stages import ModelSpec, Sample
from omni_ray.voices.choice import VoiceChoice, cloning_model
from omni_ray.voices.library import VoiceLibrary
from omni_ray.voices.store import VoiceStore

LONGEST_SAMPLE_TEXT = 1000  # characters; nobody says more in 30 s
TRANSCRIPTS_KEPT = 256


class VoiceResolver:
    """Looks voices up by name, and transcribes their clips. An error blames the field `param`.

    A lookup finds the private voices of the key `key_name`. With none, it finds only shared ones.
    """

    def __init__(self, pipeline: Pipeline, store: VoiceStore, pool: Executor) -> None:
        self._pipeline = pipeline
        self.library = VoiceLibrary(store)
        self._pool = pool
        self._transcripts = LRUCache[bytes, str](TRANSCRIPTS_KEPT)  # by the clip's digest

    async def resolve(self, job: Job, voice: Voice, param: str) -> Voice:
        """Complete a voice that has only the name, and perhaps the model, that a client sent."""
        voice = await self.find(voice, param, job.key_name)
        if not voice.sample:
            return voice
        sample = await self.with_transcript(job, voice.sample, self._pipeline.speaker(voice))
        return replace(voice, sample=sample)

    async def lookup(
        self, name: str, param: str, key_name: str | None = None
    ) -> tuple[str, Sample | None]:
        """A voice's exact name, and its sample if its model clones."""
        voice = await self.find(Voice(name), param, key_name)
        return voice.name, voice.sample

    async def find(self, voice: Voice, param: str, key_name: str | None = None) -> Voice:
        """The voice with its exact name, its model, and its sample if that model clones.

        The models' own voices come first, then private ones, then shared ones, then the default.
        """
        choice = VoiceChoice(self._pipeline, voice, param)
        if found := await self.library.find(choice.stored_names(), key_name):
            stored, clip = found
            sample, model = Sample(clip, stored.ref_text), cloning_model(choice.models, param)
            return replace(voice, name=stored.name, sample=sample, model=model.name)
        return choice.built_in()

    async def with_transcript(
        self, job: Job, sample: Sample, spec: ModelSpec | None = None
    ) -> Sample:
        """Fill in what the clip says, if the model wants that and an ASR model is served.

        Without a `spec`, it is filled in if any model wants it.
        """
        pipeline = self._pipeline
        speakers = [spec] if spec else pipeline.models("speak")
        is_wanted = any(each.cloning and each.cloning.reads_text for each in speakers)
        audio_input = next((each.audio_input for each in pipeline.specs if each.audio_input), None)
        if sample.text or not (is_wanted and audio_input):
            return sample
        digest = hashlib.sha256(sample.clip).digest()
        if (text := self._transcripts.get(digest)) is None:
            rate, max_seconds = audio_input.sample_rate, samples.LONGEST + samples.PADDING
            audio = await asyncio.to_thread(samples.decoded, sample.clip, rate, max_seconds)
            chunks = transcribe_audio(pipeline, job, audio, rate, TranscribeOptions(), self._pool)
            text = (await collect_text(chunks))[:LONGEST_SAMPLE_TEXT]
            self._transcripts[digest] = text
        return replace(sample, text=text)
