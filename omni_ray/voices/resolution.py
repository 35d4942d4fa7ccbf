"""Voice resolution: turns the name or clip in a request into a voice that the model can use."""

import asyncio
import hashlib
import re
from concurrent.futures import Executor
from dataclasses import replace

from cachetools import LRUCache

from omni_ray.errors import InvalidRequest
from omni_ray.media import samples
from omni_ray.messages import TranscribeOptions
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.pipeline.transcripts import collect_text, transcribe_audio
from omni_ray.stages import ModelSpec, Sample
from omni_ray.text.voice_mix import is_mix, mix_parts, spell_mix
from omni_ray.voices.store import VoiceStore

# What clients written for OpenAI or for speaches send. Each means "your default".
COMMON_VOICE = re.compile(
    "alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse|default|"
    "|[ab][fm]_[a-z]+"
)
DEFAULT = "default"
LONGEST_SAMPLE_TEXT = 1000  # characters; nobody says more in 30 s
TRANSCRIPTS_KEPT = 256


class VoiceResolver:
    """Looks voices up by name, and transcribes their clips. An error blames the field `param`."""

    def __init__(self, pipeline: Pipeline, store: VoiceStore, pool: Executor) -> None:
        self._pipeline = pipeline
        self._store = store
        self._pool = pool
        self._transcripts = LRUCache[bytes, str](TRANSCRIPTS_KEPT)  # by the clip's digest

    async def resolve(self, job: Job, voice: Voice, param: str) -> Voice:
        """Complete a voice that has only the name that a client sent."""
        name, sample = await self.lookup(voice.name, param)
        sample = await self.with_transcript(job, sample) if sample else None
        return replace(voice, name=name, sample=sample)

    async def lookup(self, name: str, param: str) -> tuple[str, Sample | None]:
        """A voice's exact name, and its sample if the model clones.

        The model's own voices come first, then stored ones, then the default.
        """
        spec = self._pipeline.spec("speak")
        means_default = COMMON_VOICE.fullmatch(name.lower())
        if not own_voice(spec, name) and (spec.cloning or not means_default):
            if stored := await self._stored(name, param):
                return stored
            if means_default and not spec.voices:
                if stored := await self._stored(DEFAULT, param):
                    return stored
                raise InvalidRequest(
                    f"'{spec.name}' has no voice of its own. Send `ref_audio`, or store a voice "
                    f"named '{DEFAULT}' with POST /v1/audio/voices, or set the model's `voice` in "
                    "the config",
                    param,
                )
        name = fixed_voice(spec, name, param)
        return name, spec.cloning.samples[name] if spec.cloning else None

    async def with_transcript(self, job: Job, sample: Sample) -> Sample:
        """Fill in what the clip says, if the model wants that and an ASR model is served."""
        pipeline = self._pipeline
        cloning = pipeline.spec("speak").cloning
        audio_input = next((spec.audio_input for spec in pipeline.specs if spec.audio_input), None)
        if sample.text or not (cloning and cloning.reads_text and audio_input):
            return sample
        digest = hashlib.sha256(sample.clip).digest()
        if (text := self._transcripts.get(digest)) is None:
            rate, max_seconds = audio_input.sample_rate, samples.LONGEST + samples.PADDING
            audio = await asyncio.to_thread(samples.decoded, sample.clip, rate, max_seconds)
            chunks = transcribe_audio(pipeline, job, audio, rate, TranscribeOptions(), self._pool)
            text = (await collect_text(chunks))[:LONGEST_SAMPLE_TEXT]
            self._transcripts[digest] = text
        return replace(sample, text=text)

    async def _stored(self, name: str, param: str) -> tuple[str, Sample] | None:
        if not (found := await asyncio.to_thread(self._store.get, name)):
            return None
        require_cloning(self._pipeline.spec("speak"), param)
        voice, clip = found
        return voice.name, Sample(clip, voice.ref_text)


def own_voice(spec: ModelSpec, name: str) -> str | None:
    """The model's built-in voice of this name, in any case."""
    return next((voice for voice in spec.voices if voice.lower() == name.lower()), None)


def fixed_voice(spec: ModelSpec, name: str, param: str) -> str:
    """The built-in voice that a name stands for. The store is not asked."""
    if voice := own_voice(spec, name):
        return voice
    if spec.mixes_voices and is_mix(name):
        parts = mix_parts(name, param)
        if unknown := [part for part, _ in parts if not own_voice(spec, part)]:
            raise InvalidRequest(f"'{spec.name}' has no voice '{unknown[0]}' to mix", param)
        return spell_mix([(fixed_voice(spec, part, param), weight) for part, weight in parts])
    if spec.voices and COMMON_VOICE.fullmatch(name.lower()):
        return spec.voices[0]
    listed = "them" if spec.cloning else ", ".join(spec.voices[:10])
    raise InvalidRequest(f"there is no voice '{name}'; /v1/audio/voices lists {listed}", param)


def require_cloning(spec: ModelSpec, param: str) -> None:
    if not spec.cloning:
        raise InvalidRequest(f"'{spec.name}' cannot clone a voice", param)
