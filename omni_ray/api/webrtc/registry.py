"""The calls in progress, so that a request to any gateway can hang one up."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

HangUp = Callable[[str, str | None], Awaitable[bool]]  # as `CallRegistry.hang_up`


class CallRegistry:
    """One gateway's calls. `on_every_gateway` runs `hang_up_here` on each."""

    def __init__(self, on_every_gateway: HangUp | None = None) -> None:
        self._on_every_gateway = on_every_gateway
        self._calls: dict[tuple[str, str | None], Callable[[], None]] = {}

    @contextmanager
    def listed(
        self, call_id: str, key_name: str | None, hang_up: Callable[[], None]
    ) -> Iterator[None]:
        self._calls[call_id, key_name] = hang_up
        try:
            yield
        finally:
            self._calls.pop((call_id, key_name), None)

    async def hang_up(self, call_id: str, key_name: str | None) -> bool:
        """End a call, if this key made it. Return whether there was one."""
        if self.hang_up_here(call_id, key_name):
            return True
        return bool(self._on_every_gateway and await self._on_every_gateway(call_id, key_name))

    def hang_up_here(self, call_id: str, key_name: str | None) -> bool:
        if hang_up := self._calls.pop((call_id, key_name), None):
            hang_up()
        return bool(hang_up)
