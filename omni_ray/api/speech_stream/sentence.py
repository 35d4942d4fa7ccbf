"""One audio file on the socket, from `audio.start` to `audio.done`. vLLM-Omni says "sentence"."""

import base64
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from omni_ray.api.context import RequestContext
from omni_ray.api.schemas.speech_stream import SpeechConfig
from omni_ray.api.sockets import Disconnected, SocketConnection
from omni_ray.api.synthesis import EncodedAudio, Synthesizer, file_pieces
from omni_ray.errors import ClientStalled, OmniError
from omni_ray.media.recording import scratch_file
from omni_ray.messages import Stream, TextInput
from omni_ray.text.marks import WordMark

ENDPOINT = "speech_stream"  # the metrics' label
LARGEST_FRAME = 16 * 2**20  # a whole file takes several only beyond this


@dataclass
class Sentence:
    """A text to speak. Until it `has_ended`, the connection adds to its `pieces`."""

    utterance_index: int
    index: int
    pieces: list[str] = field(default_factory=list)
    has_ended: bool = False

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()


def error_event(error: OmniError) -> dict[str, Any]:
    return {"type": "error", "message": error.message, "code": error.code, "param": error.param}


class SentenceSender:
    """Speaks one sentence, no faster than the client reads."""

    def __init__(
        self, connection: SocketConnection, config: SpeechConfig, sentence: Sentence
    ) -> None:
        self._connection, self._config, self._sentence = connection, config, sentence
        self._has_started = False
        self._bytes = self._chunks = 0

    async def send(self, context: RequestContext, synthesizer: Synthesizer) -> None:
        """A failure ends only this sentence, unless it is the socket's own."""
        failed = False
        try:
            await self._speak(context, synthesizer)
        except (Disconnected, ClientStalled):
            raise
        except Exception as cause:
            failed, event = True, error_event(self._connection.context.fail(cause))
            if self._bytes:
                event |= {"partial_audio": True, "action": "discard"}
            await self._start()
            await self._connection.send_event(event)
        await self._start()
        await self._event("audio.done", total_bytes=self._bytes, error=failed)

    async def _speak(self, context: RequestContext, synthesizer: Synthesizer) -> None:
        is_live = self._config.split_granularity == "none"
        text = self._arriving_text() if is_live else self._sentence.text
        if not self._config.streams_audio:
            with scratch_file() as file:
                await synthesizer.write(context, ENDPOINT, text, file)
                async for data in file_pieces(file, LARGEST_FRAME):
                    await self._frame(data)
            return
        async with aclosing(synthesizer.stream(context, ENDPOINT, text)) as parts:
            if self._config.word_timestamps:
                await self._with_words(parts)
            else:
                async for part in parts:
                    await self._frame(part.data)

    async def _arriving_text(self) -> Stream[TextInput]:
        sentence, taken = self._sentence, 0

        def is_ready() -> bool:
            return len(sentence.pieces) > taken or sentence.has_ended

        while True:
            await self._connection.until(is_ready)
            if not (fresh := sentence.pieces[taken:]):
                return
            taken += len(fresh)
            yield TextInput(text="".join(fresh))

    async def _with_words(self, parts: Stream[EncodedAudio]) -> None:
        """The audio goes as JSON, and a last, empty chunk has all the words."""
        words: list[WordMark] = []
        seconds = 0.0
        async for part in parts:
            words += part.words
            if part.data:
                await self._chunk(part.data, seconds, part.seconds)
                seconds = part.seconds
        await self._chunk(b"", 0, seconds, words)

    async def _frame(self, data: bytes) -> None:
        if data:
            await self._start()
            await self._connection.transport.send(data)
            self._bytes += len(data)
            self._connection.notify()

    async def _chunk(
        self, data: bytes, start: float, end: float, words: Sequence[WordMark] | None = None
    ) -> None:
        await self._start()
        await self._event(
            "audio.chunk",
            chunk_id=self._chunks,
            chunk_start_ms=round(start * 1000),
            chunk_end_ms=round(end * 1000),
            sample_rate=self._config.sample_rate,
            audio_b64=base64.b64encode(data).decode(),
            timestamps=None if words is None else [word.shown for word in words],
        )
        self._chunks += 1
        self._bytes += len(data)

    async def _start(self) -> None:
        """`audio.start` waits for the first audio, so that it has as much of the text as it can."""
        if not self._has_started:
            self._has_started, config = True, self._config
            await self._event(
                "audio.start",
                sentence_text=self._sentence.text,
                format=config.response_format,
                sample_rate=config.sample_rate,
                **({"word_timestamps": True} if config.word_timestamps else {}),
            )

    async def _event(self, kind: str, **fields: Any) -> None:
        sentence = self._sentence
        place = {"utterance_index": sentence.utterance_index, "sentence_index": sentence.index}
        await self._connection.send_event({"type": kind, **place, **fields})
        self._connection.notify()
