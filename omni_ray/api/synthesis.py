"""The internal speech request. The speech route, its batch and its socket translate to this."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import IO, NamedTuple, Self

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import PIECE, check_length
from omni_ray.api.inputs.voices import requested_voice
from omni_ray.api.outputs.audio import AudioOutputStream
from omni_ray.api.priorities import Workload
from omni_ray.api.schemas.speech import SpeechFields, SpeechUsage
from omni_ray.errors import InvalidRequest
from omni_ray.media.encode import check_rate
from omni_ray.messages import AudioChunk, Stream, TextInput
from omni_ray.pipeline import Voice
from omni_ray.pipeline.tempo import TempoTail
from omni_ray.runtime.streams import stream_of
from omni_ray.text.marks import WordMark

AUDIO_TOKENS_PER_SECOND = 50
# Clients size `max_new_tokens` for vLLM-Omni's 12.5 Hz codecs. Usage's 20 ms would cut them short.
CODEC_FRAME_SECONDS = 0.08
SpeechText = str | Stream[TextInput]  # whole, or still arriving


class EncodedAudio(NamedTuple):
    """The next bytes of a speech's file."""

    data: bytes
    words: Sequence[WordMark]
    seconds: float  # of the speech so far


@dataclass(frozen=True)
class Synthesizer:
    """Speaks texts as a request's fields say. `of` checks them, and resolves the voice."""

    fields: SpeechFields
    voice: Voice

    @classmethod
    async def of(cls, context: RequestContext, fields: SpeechFields) -> Self:
        service = context.service
        service.model("speak", fields.model)  # it must exist, though the voice may pick another
        check_rate(fields.response_format, fields.sample_rate)
        _refuse_unsupported(fields)
        chosen = service.chosen("speak", fields.model)
        asked = Voice(
            fields.speaker or fields.voice,
            fields.speed,
            fields.word_timestamps,
            instructions=fields.instructions.strip(),
            model=chosen.name if chosen else "",
            normalise=fields.normalises,
        )
        param = "speaker" if fields.speaker else "voice"
        voice = await requested_voice(context, fields, asked, param)
        spec = service.pipeline.speaker(voice)
        if fields.word_timestamps and not spec.times_spoken_words:
            raise InvalidRequest(f"'{spec.name}' cannot time its words", "word_timestamps")
        if fields.task_type == "Base" and not voice.sample:
            raise InvalidRequest("task_type `Base` needs a voice to clone", "task_type")
        return cls(fields, voice)

    async def refreshed(self, context: RequestContext) -> Self:
        """With a named voice looked up again, since a stored one may have been deleted."""
        return self if self.fields.has_clip else await self.of(context, self.fields)

    async def stream(
        self,
        context: RequestContext,
        endpoint: str,
        text: SpeechText,
        file: IO[bytes] | None = None,
    ) -> Stream[EncodedAudio]:
        """The speech as it is made. With a `file`, its bytes go there instead."""
        fields = self.fields
        output = AudioOutputStream(
            context, endpoint, fields.response_format, fields.sample_rate, file
        )
        async with aclosing(self._chunks(context, text)) as chunks:
            async for chunk in chunks:
                data = await output.add(chunk)
                if not isinstance(chunk, TempoTail):
                    words = [WordMark(it.word, it.start, it.end) for it in chunk.words or ()]
                    yield EncodedAudio(data, words, output.seconds)
        if rest := await output.finish():
            yield EncodedAudio(rest, (), output.seconds)

    async def write(
        self, context: RequestContext, endpoint: str, text: SpeechText, file: IO[bytes]
    ) -> float:
        """Write a whole file, whose header has its length. Returns its seconds."""
        seconds = 0.0
        async with aclosing(self.stream(context, endpoint, text, file)) as parts:
            async for part in parts:
                seconds = part.seconds
        return seconds

    def _chunks(self, context: RequestContext, text: SpeechText) -> Stream[AudioChunk]:
        fields, pipeline = self.fields, context.service.pipeline
        source = stream_of([TextInput(text=text)]) if isinstance(text, str) else text
        job = context.job(fields.seed)
        chunks = pipeline.speak(job, source, self.voice, live=not isinstance(text, str))
        if fields.max_new_tokens:
            seconds = fields.max_new_tokens * CODEC_FRAME_SECONDS
            if not pipeline.speaker(self.voice).supports_speed:  # its frames have been stretched
                seconds /= fields.speed
            chunks = _cut_at(chunks, seconds)
        return chunks


def admit_text(context: RequestContext, characters: int, param: str) -> None:
    """Hold all the text of a request, batch or utterance to one limit, and set its priority."""
    check_length(characters, context.service.args.limits.speech_characters, param)
    context.workload = Workload(characters=characters)


def require_input(text: str) -> None:
    if not text:
        raise InvalidRequest("input is empty", "input")


def subrequest(context: RequestContext, number: int) -> RequestContext:
    """The context of one speech among several: its own id and clock, and its request's usage."""
    return replace(context, id=f"{context.id}/{number}", started=time.monotonic())


def speech_usage(text: str, seconds: float) -> SpeechUsage:
    outputs = round(seconds * AUDIO_TOKENS_PER_SECOND)
    total = len(text) + outputs
    return SpeechUsage(input_tokens=len(text), output_tokens=outputs, total_tokens=total)


async def file_pieces(file: IO[bytes], size: int = PIECE) -> Stream[bytes]:
    """Read back what `Synthesizer.write` wrote."""
    file.seek(0)
    while data := await asyncio.to_thread(file.read, size):
        yield data


def _refuse_unsupported(fields: SpeechFields) -> None:
    """vLLM-Omni's fields for what none of our models does."""
    for param, is_asked, reason in [
        ("task_type", fields.task_type == "VoiceDesign", "no model designs a voice from a text"),
        ("ambient_sound", bool(fields.ambient_sound), "the models make only speech"),
        ("duration_seconds", bool(fields.duration_seconds), "no model fits a length; use `speed`"),
        ("extra_params", bool(fields.extra_params), "a model's options are set in the config"),
    ]:
        if is_asked:
            raise InvalidRequest(f"{param}: {reason}", param)


async def _cut_at(chunks: Stream[AudioChunk], seconds: float) -> Stream[AudioChunk]:
    """End the speech, and the work behind it, after so many seconds."""
    samples = 0
    async with aclosing(chunks):
        async for chunk in chunks:
            room = round(seconds * chunk.sample_rate) - samples
            words = chunk.words and [word for word in chunk.words if word.start < seconds]
            yield replace(chunk, audio=chunk.audio[:room], words=words)
            if len(chunk.audio) >= room:
                return
            samples += len(chunk.audio)
