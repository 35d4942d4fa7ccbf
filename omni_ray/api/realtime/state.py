"""The state that a session's input and output sides share."""

from collections.abc import Callable
from dataclasses import dataclass

from omni_ray.api.realtime.conversation.history import History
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
