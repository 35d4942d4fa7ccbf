"""Queues Live's server events."""

from typing import Any

from omni_ray.api.realtime.wire import Outbox
from omni_ray.errors import OmniError, error_body


class LiveOutbox(Outbox):
    def reply(self, kind: str, cause: str | None, /, **fields: Any) -> None:
        """Answer the client event whose id is `cause`."""
        self.send(kind, **fields, **({"client_event_id": cause} if cause else {}))

    def error(self, error: OmniError, cause: str | None = None) -> None:
        self.reply("error", cause, error=error_body(error)["error"] | {"client_event_id": cause})

    def pass_on_error(self, details: dict[str, Any]) -> None:
        """Send an error that is JSON already, as one in a Realtime event is."""
        self.send(
            "error", error={key: details[key] for key in ("message", "type", "param", "code")}
        )
