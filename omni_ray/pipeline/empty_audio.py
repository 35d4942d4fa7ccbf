"""The empty-audio check. An omni model's talker can stop before its first sound."""

from collections.abc import Callable
from contextlib import aclosing

from omni_ray.errors import NoAudio
from omni_ray.messages import AudioChunk, ReplyChunk, Stream, TextInput
from omni_ray.rpc.protocol import Source
from omni_ray.runtime.streams import stream_of
from omni_ray.text.reading import read_clauses
from omni_ray.text.words import Reading


async def check_reply_has_audio(
    chunks: Stream[ReplyChunk | AudioChunk],
) -> Stream[ReplyChunk | AudioChunk]:
    """Raises NoAudio at the end. A reply that was cut short, or calls a tool, may be silent."""
    has_words = finished = has_audio = False
    async with aclosing(chunks):
        async for chunk in chunks:
            if isinstance(chunk, AudioChunk):
                has_audio = has_audio or len(chunk.audio) > 0
            else:
                has_words = has_words or any(map(str.isalnum, chunk.text))
                finished = chunk.finish_reason == "stop"
            yield chunk
    if has_words and finished and not has_audio:
        raise NoAudio("the model wrote a reply, and made no audio for it")


async def check_speech_has_audio(
    text: Source, speak: Callable[[Source], Stream[AudioChunk]]
) -> Stream[AudioChunk]:
    """Speaks the text, and raises NoAudio at the end if it had words and gave no samples."""
    pieces, has_audio = list[TextInput](), False

    async def watched_text() -> Source:
        async with aclosing(text):
            async for piece in text:
                if not has_audio:
                    pieces.append(TextInput.of(piece))
                yield piece

    async with aclosing(speak(watched_text())) as chunks:
        async for chunk in chunks:
            has_audio = has_audio or len(chunk.audio) > 0
            yield chunk
    if not has_audio:
        async with aclosing(read_clauses(stream_of(pieces), Reading(normalise=False))) as clauses:
            if await anext(clauses, None):
                raise NoAudio("the model made no audio for this text")
