"""The client events of /v1/audio/speech/stream. `SPEECH_EVENTS` gives vLLM-Omni's name for each."""

from typing import Literal

from omni_ray.api.schemas.events import ClientEvent
from omni_ray.api.schemas.speech import SpeechFields

Granularity = Literal["none", "sentence", "clause"]


class SpeechConfig(SpeechFields, ClientEvent):
    split_granularity: Granularity = "none"
    stream_audio: bool | None = None

    @property
    def streams_audio(self) -> bool:
        """By default, a file is sent whole unless it would then wait for `input.done`.

        FLAC is the exception, since many readers need the length in its header.
        """
        if self.stream_audio is not None:
            return self.stream_audio
        is_one_file = self.split_granularity == "none" and self.response_format != "flac"
        return is_one_file or self.word_timestamps


class SpeechTextDelta(ClientEvent):
    text: str


class SpeechTextDone(ClientEvent):
    pass


class SpeechClose(ClientEvent):
    pass


SPEECH_EVENTS: dict[str, type[ClientEvent]] = {
    "session.config": SpeechConfig,
    "input.text": SpeechTextDelta,
    "input.done": SpeechTextDone,
    "session.close": SpeechClose,
}
