"""The state that a session's input and output sides share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from omni_ray.api.realtime.conversation.history import History
from omni_ray.api.realtime.input.cleaning import AudioCleaner
from omni_ray.api.realtime.input.context import SpeechContext
from omni_ray.api.realtime.output.buffer import OutputAudioBuffer
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.realtime.wire import Outbox
from omni_ray.api.service import Service
from omni_ray.pipeline.usage import Quantity, UsageMeter


@dataclass
class SessionState:
    service: Service
    settings: SessionSettings  # the only field that is ever replaced, by `session.update`
    outbox: Outbox
    history: History
    clock: Callable[[], float]
    speech_context: SpeechContext = field(default_factory=SpeechContext)
    cleaner: AudioCleaner = field(init=False)
    usage: UsageMeter = field(default_factory=UsageMeter)
    output_buffer: OutputAudioBuffer | None = None  # if the server paces playback

    def __post_init__(self) -> None:
        self.cleaner = AudioCleaner(self.clock)

    def pace_playback(self, rate: int) -> None:
        on_stopped = self.cleaner.on_playback_stopped
        self.output_buffer = OutputAudioBuffer(rate, self.outbox, self.clock, on_stopped)

    def count_audio(self, seconds: float) -> None:
        """Count the client's audio as it comes. Captions and turn detection hear it many times."""
        if model := self.settings.asr or self.settings.llm:
            self.usage.add(model.name, Quantity.INPUT_AUDIO_SECONDS, seconds)
