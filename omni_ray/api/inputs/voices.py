"""Turns a request's voice fields into a voice, and reads a clip to clone or to recognise."""

import asyncio
import re
from dataclasses import dataclass, replace

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import check_length
from omni_ray.api.inputs.media import MediaLoader, MediaSource, blaming
from omni_ray.api.schemas import InlineAudio
from omni_ray.api.schemas.chat import Url
from omni_ray.api.schemas.speech import CloningFields
from omni_ray.errors import InvalidRequest
from omni_ray.media import samples
from omni_ray.pipeline import Voice
from omni_ray.stages import ModelSpec, Sample
from omni_ray.voices.choice import cloning_model

LONGEST_INSTRUCTIONS = 4096
SCHEME = re.compile(r"[A-Za-z]{1,16}:")


@dataclass(frozen=True)
class _Reference:
    """A request's clip, not yet read. `param` is the field that holds it."""

    audio: str
    text: str
    param: str


async def requested_voice(
    context: RequestContext, fields: CloningFields, voice: Voice, param: str
) -> Voice:
    """Complete a voice that has only the name in the field `param`, and perhaps a model.

    A clip in `fields` overrides the name. The result has its model, and its sample if that clones.
    """
    pipeline, resolver = context.service.pipeline, context.service.voice_resolver
    reference = _reference(fields)
    if reference.audio:
        models = [pipeline.speaker(voice)] if voice.model else pipeline.models("speak")
        model = cloning_model(models or [pipeline.spec("speak")], reference.param)
        clip = await read_clip(context, clip_source(reference.audio), reference.param)
        voice = replace(voice, name="", sample=Sample(clip), model=model.name)
    else:
        voice = await resolver.find(voice, param, context.key_name)
    spec = pipeline.speaker(voice)
    if spec.cloning:
        check_length(len(voice.instructions), LONGEST_INSTRUCTIONS, "instructions")
    if fields.x_vector_only_mode:
        _require_timbre_only(spec)
    if not (sample := voice.sample):
        return voice
    if fields.cross_lingual or fields.x_vector_only_mode:
        return replace(voice, sample=Sample(sample.clip))
    sample = replace(sample, text=reference.text or sample.text)
    return replace(voice, sample=await resolver.with_transcript(context.job(), sample, spec))


def _reference(fields: CloningFields) -> _Reference:
    """The one clip and transcript that the fields give, in either spelling. Each may be empty."""
    if fields.speaker_embedding:
        raise embedding_refusal("ref_audio")
    for param, is_several in [
        ("ref_audio", len(fields.ref_audio) > 1),
        ("ref_audio_2", bool(fields.ref_audio_2)),
        ("references", len(fields.references) > 1),
    ]:
        if is_several:
            raise InvalidRequest(f"{param}: the models clone one voice, from one clip", param)
    audio, text = "".join(fields.ref_audio), fields.ref_text.strip()
    if not fields.references:
        return _Reference(audio, text, "ref_audio")
    (given,) = fields.references
    said = given.text.strip() or text
    if audio not in ("", given.audio_path) or text not in ("", said):
        raise InvalidRequest("references differs from ref_audio or ref_text", "references")
    return _Reference(given.audio_path, said, "references[0].audio_path")


def _require_timbre_only(spec: ModelSpec) -> None:
    """A talker that continues a clip and its transcript can also do without them."""
    if not (spec.cloning and spec.cloning.reads_text):
        problem = f"'{spec.name}' cannot clone a voice's timbre alone"
        raise InvalidRequest(problem, "x_vector_only_mode")


def embedding_refusal(clip_field: str) -> InvalidRequest:
    problem = f"the models clone from a clip, and not from an embedding; send `{clip_field}`"
    return InvalidRequest(problem, "speaker_embedding")


def clip_source(reference: str) -> MediaSource:
    """A field that holds a clip as a URL, or as bare base64."""
    return Url(url=reference) if SCHEME.match(reference) else InlineAudio(data=reference)


async def read_clip(context: RequestContext, source: MediaSource, param: str) -> bytes:
    """The clip's file, as it was sent."""
    clip = await MediaLoader(context, samples.MOST_BYTES).read_bytes(source, param)
    with blaming(param):
        loop, pool = asyncio.get_running_loop(), context.service.media_pool
        await loop.run_in_executor(pool, samples.check_clip, clip)
    return clip
