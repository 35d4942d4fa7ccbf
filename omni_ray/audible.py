"""An omni model's talker can stop before its first sound. That must not pass for speech."""

from collections.abc import Callable
from contextlib import aclosing

from omni_ray.errors import NoAudio
from omni_ray.link import Source
from omni_ray.stages import Chunks
from omni_ray.text.clauses import ClauseCutter, readable


async def audible_reply(chunks: Chunks) -> Chunks:
    """A reply that was cut short, or calls a tool, may be silent."""
    worded = finished = voiced = False
    async with aclosing(chunks):
        async for chunk in chunks:
            worded |= any(map(str.isalnum, chunk.get("text", "")))
            finished |= chunk.get("finish_reason") == "stop"
            voiced |= len(chunk.get("audio", ())) > 0
            yield chunk
    if worded and finished and not voiced:
        raise NoAudio("the model wrote a reply, and made no audio for it")


async def audible_reading(text: Source, speak: Callable[[Source], Chunks]) -> Chunks:
    cutter, worded, voiced = ClauseCutter(), False, False

    async def watched() -> Source:
        nonlocal worded
        async with aclosing(text):
            async for piece in text:
                worded = worded or any(map(readable, cutter.feed(piece["text"])))
                yield piece

    async with aclosing(speak(watched())) as chunks:
        async for chunk in chunks:
            voiced |= len(chunk["audio"]) > 0
            yield chunk
    if not voiced and (worded or readable(cutter.flush())):
        raise NoAudio("the model made no audio for this text")
