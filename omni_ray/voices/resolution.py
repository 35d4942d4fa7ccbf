"""The voice that a request names, or brings as a clip."""

import asyncio
import hashlib
import re
from contextlib import aclosing, closing
from dataclasses import replace

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.media import MediaLoader, MediaSource, blaming, windows_of
from omni_ray.api.routes.transcription import joined_text
from omni_ray.api.schemas.speech import LONGEST_SAMPLE_TEXT
from omni_ray.api.service import Service
from omni_ray.errors import InvalidRequest
from omni_ray.media import samples
from omni_ray.media.recording import Recording
from omni_ray.pipeline import Job, Voice
from omni_ray.stages import ModelSpec, Sample

# What clients written for OpenAI or for speaches send. Each means "your default".
COMMON_VOICE = re.compile(
    "alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse|default|"
    "|[ab][fm]_[a-z]+"
)
DEFAULT = "default"
TRANSCRIPTS_KEPT = 256


def own_voice(spec: ModelSpec, name: str) -> str | None:
    return next((voice for voice in spec.voices if voice.lower() == name.lower()), None)


def fixed_voice(spec: ModelSpec, name: str, param: str) -> str:
    """One of the model's own."""
    if voice := own_voice(spec, name):
        return voice
    if spec.voices and COMMON_VOICE.fullmatch(name.lower()):
        return spec.voices[0]
    some = f"lists {', '.join(spec.voices[:10])}" if not spec.cloning else "lists them"
    raise InvalidRequest(f"there is no voice '{name}'; /v1/audio/voices {some}", param)


async def named_voice(service: Service, name: str, param: str) -> tuple[str, Sample | None]:
    """The model's own voices come first, then stored ones, then the default."""
    spec, store = service.pipeline.spec("speak"), service.voices
    common = bool(COMMON_VOICE.fullmatch(name.lower()))
    if not own_voice(spec, name) and (spec.cloning or not common):
        fallback = [DEFAULT] * (common and not spec.voices)
        for candidate in filter(None, [name, *fallback]):
            if found := await asyncio.to_thread(store.get, candidate):
                require_cloning(spec, param)
                return found[0].name, Sample(found[1], found[0].ref_text)
        if fallback:
            raise InvalidRequest(
                f"'{spec.name}' has no voice of its own. Send `ref_audio`, or store a voice named "
                f"'{DEFAULT}' with POST /v1/audio/voices, or set the model's `voice` in the config",
                param,
            )
    name = fixed_voice(spec, name, param)
    return name, spec.cloning.samples[name] if spec.cloning else None


async def cast(service: Service, job: Job, voice: Voice, param: str) -> Voice:
    """A voice that has only the name that a client gave, made ready to speak."""
    name, sample = await named_voice(service, voice.name, param)
    return replace(voice, name=name, sample=await with_text(service, job, sample))


def require_cloning(spec: ModelSpec, param: str) -> None:
    if not spec.cloning:
        raise InvalidRequest(f"'{spec.name}' cannot clone a voice", param)


async def read_clip(context: RequestContext, source: MediaSource, param: str) -> bytes:
    clip = await MediaLoader(context, samples.MOST_BYTES).whole(source, param)
    with blaming(param):
        loop, pool = asyncio.get_running_loop(), context.service.media_pool
        await loop.run_in_executor(pool, samples.check_clip, clip)
    return clip


async def with_text(service: Service, job: Job, sample: Sample | None) -> Sample | None:
    """Fills in what the clip says, if the model wants that and another can hear it."""
    cloning = service.pipeline.spec("speak").cloning
    audio_input = next(
        (spec.audio_input for spec in service.pipeline.specs if spec.audio_input), None
    )
    if not sample or sample.text or not (cloning and cloning.reads_text and audio_input):
        return sample
    known, key = service.transcripts, hashlib.sha256(sample.clip).digest()
    if (text := known.pop(key, None)) is None:
        with closing(Recording(rate := audio_input.sample_rate)) as recording:
            longest = samples.LONGEST + samples.PADDING
            recording.append(await asyncio.to_thread(samples.decoded, sample.clip, rate, longest))
            windows = windows_of(recording, audio_input, service.media_pool)
            async with aclosing(service.pipeline.transcribe(job, windows, {})) as chunks:
                text = joined_text([window async for window in chunks])[:LONGEST_SAMPLE_TEXT]
    known[key] = text
    if len(known) > TRANSCRIPTS_KEPT:
        del known[next(iter(known))]
    return replace(sample, text=text)
