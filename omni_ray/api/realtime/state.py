"""The state that a session's input and output sides share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from omni_ray.api.realtime.conversation.history import History
from omni_ray.api.realtime.input.cleaning import AudioCleaner
from omni_ray.api.realtime.input.context import SpeechContext
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.realtime.wire import Outbox
from omni_ray.api.service import Service


@dataclass
class SessionState:
    service: Service
    settings: SessionSettings  # the only field that is ever replaced, by `session.update`
    outbox: Outbox
    history: History
    clock: Callable[[], float]
    speech_context: SpeechContext = field(default_factory=SpeechContext)
    cleaner: AudioCleaner = field(init=False)

    def __post_init__(self) -> None:
        self.cleaner = AudioCleaner(self.clock)
