"""The empty-audio check. An omni model's talker can stop before its first sound."""

from collections.abc import Callable
from contextlib import aclosing

from omni_ray.errors import NoAudio
from omni_ray.messages import AudioChunk, ReplyChunk, Stream, TextInput
from omni_ray.rpc.protocol import Source
from omni_ray.text.reading import TextReader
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
    reader, has_words, has_audio = TextReader(Reading(normalise=False)), False, False

    def finds_words(text: str, final: bool = False) -> bool:
        return any(clause.words for clause in reader.feed(text, final))

    async def watched_text() -> Source:
        nonlocal has_words
        async with aclosing(text):
            async for piece in text:
                has_words = has_words or finds_words(TextInput.of(piece).text)
                yield piece

    async with aclosing(speak(watched_text())) as chunks:
        async for chunk in chunks:
            has_audio = has_audio or len(chunk.audio) > 0
            yield chunk
    if not has_audio and (has_words or finds_words("", final=True)):
        raise NoAudio("the model made no audio for this text")
