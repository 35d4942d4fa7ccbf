"""A speech socket: handles its client's events in order, and speaks one sentence at a time."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

from omni_ray.api.context import RequestContext
from omni_ray.api.realtime.wire import InvalidEvent, ParsedEvent, parse_event
from omni_ray.api.schemas.speech_stream import (
    SPEECH_EVENTS,
    SpeechClose,
    SpeechConfig,
    SpeechTextDelta,
)
from omni_ray.api.sockets import Loop, SocketConnection, Transport
from omni_ray.api.speech_stream.sentence import Sentence, SentenceSender, error_event
from omni_ray.api.speech_stream.splitter import SentenceSplitter
from omni_ray.api.synthesis import Synthesizer, admit_text, subrequest
from omni_ray.errors import ClientStalled, InvalidRequest, OmniError
from omni_ray.text.reading import SLICE


@dataclass
class SpeechUtterance:
    """The text between two `input.done` events."""

    index: int = 0
    characters: int = 0
    sentences: int = 0  # that have begun
    splitter: SentenceSplitter | None = None  # without one, all the text is one sentence
    is_refused: bool = False  # the rest of its text is dropped, or the speech would have a gap


class SpeechConnection(SocketConnection):
    """Only text that joins the sentence being spoken is read during it. The rest waits its turn."""

    _config: SpeechConfig
    _synthesizer: Synthesizer

    def __init__(self, transport: Transport, context: RequestContext) -> None:
        super().__init__(transport, context)
        self._is_configured = False
        self._is_handling = False
        self._utterance = SpeechUtterance()
        self._speaking: Sentence | None = None
        self._numbers = count()

    def loops(self) -> Iterable[Loop]:
        return self._dispatch(), self._speak()

    @property
    def waits_for_client(self) -> bool:
        """Also within an utterance, whose stage calls a silent client would otherwise keep."""
        return not self._is_handling

    @property
    def in_turn(self) -> bool:
        return self._is_handling or self._utterance.characters > 0

    def last_events(self, error: OmniError | None) -> Iterable[Mapping[str, Any]]:
        return [error_event(error)] if error else []

    async def _dispatch(self) -> None:
        while True:
            await self.until(lambda: self.has_message)
            self._is_handling = True
            event = await parse_event(self.take_message(), self.limits.json_depth, SPEECH_EVENTS)
            if isinstance(event, SpeechClose):
                return
            try:
                await self._handle(event)
            except OmniError as error:
                if isinstance(error, ClientStalled) or not self._is_configured:
                    raise
                await self.send_event(error_event(self.context.fail(error)))
            self._is_handling = False
            self.notify()
            await asyncio.sleep(0)

    async def _speak(self) -> None:
        while True:
            await self.until(lambda: self._speaking is not None)
            assert self._speaking
            context = subrequest(self.context, next(self._numbers))
            sender = SentenceSender(self, self._config, self._speaking)
            await sender.send(context, self._synthesizer)
            self._speaking = None
            self.notify()

    async def _handle(self, event: ParsedEvent) -> None:
        if isinstance(event, InvalidEvent):
            raise event.error
        if isinstance(event, SpeechConfig):
            await self._configure(event)
        elif not self._is_configured:
            raise InvalidRequest("the first event must be session.config", "type")
        elif isinstance(event, SpeechTextDelta):
            await self._add_text(event.text)
        else:
            await self._end_utterance()

    async def _configure(self, config: SpeechConfig) -> None:
        if self._utterance.characters:
            raise InvalidRequest("an utterance is open; send input.done before session.config")
        if config.word_timestamps and not config.streams_audio:
            raise InvalidRequest("word_timestamps needs `stream_audio`", "word_timestamps")
        self._synthesizer = await Synthesizer.of(self.context, config)
        self._config, self._is_configured = config, True

    async def _add_text(self, text: str) -> None:
        utterance = self._utterance
        if not text or utterance.is_refused:
            return
        is_first = not utterance.characters
        utterance.characters += len(text)
        try:
            admit_text(self.context, utterance.characters, "text")
            if is_first:
                await self._begin_utterance()
        except OmniError:
            utterance.is_refused = True
            raise
        if utterance.splitter:
            for start in range(0, len(text), SLICE):
                await self._say(utterance.splitter.feed(text[start : start + SLICE]))
                await asyncio.sleep(0)
            return
        if not utterance.sentences and (text := text.lstrip()):
            self._begin_sentence()
        if self._speaking:  # or else it has failed, or reached `max_new_tokens`
            self._speaking.pieces.append(text)

    async def _begin_utterance(self) -> None:
        self._synthesizer = await self._synthesizer.refreshed(self.context)
        if (granularity := self._config.split_granularity) != "none":
            self._utterance.splitter = SentenceSplitter(at_clauses=granularity == "clause")

    async def _end_utterance(self) -> None:
        utterance = self._utterance
        if utterance.splitter:
            await self._say(utterance.splitter.finish())
        await self._end_sentence()
        totals = {"utterance_index": utterance.index, "total_sentences": utterance.sentences}
        await self.send_event({"type": "session.done", **totals})
        self._utterance = SpeechUtterance(utterance.index + 1)

    async def _say(self, sentences: Iterable[str]) -> None:
        for text in sentences:
            self._begin_sentence().pieces.append(text)
            await self._end_sentence()

    def _begin_sentence(self) -> Sentence:
        self._speaking = Sentence(self._utterance.index, self._utterance.sentences)
        self._utterance.sentences += 1
        return self._speaking

    async def _end_sentence(self) -> None:
        """Return once its `audio.done` has gone."""
        if self._speaking:
            self._speaking.has_ended = True
            self.notify()
            await self.until(lambda: not self._speaking)
