"""Each key's requests and tokens per minute on one gateway, with OpenAI's `x-ratelimit` headers."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from omni_ray.api.keys import ClientKey
from omni_ray.errors import Overloaded

Unit = Literal["requests", "tokens"]
UNITS: tuple[Unit, ...] = ("requests", "tokens")
HEADERS = [
    f"x-ratelimit-{kind}-{unit}" for unit in UNITS for kind in ("limit", "remaining", "reset")
]


class RateLimited(Overloaded):
    """The key is at a limit of its own, whatever room the server has."""

    code = "rate_limit_exceeded"


@dataclass
class TokenBucket:
    """Holds a minute's allowance, and refills evenly. It can go into debt."""

    per_minute: int = 0
    spent: float = 0.0
    updated_at: float = 0.0

    def refill(self, now: float, per_minute: int) -> None:
        self.spent = max(self.spent - (now - self.updated_at) * per_minute / 60, 0)
        self.updated_at, self.per_minute = now, per_minute

    @property
    def remaining(self) -> int:
        return max(math.floor(self.per_minute - self.spent), 0)

    def seconds_until(self, remaining: int) -> float:
        return max(self.spent + remaining - self.per_minute, 0) * 60 / self.per_minute


class RateLimiter:
    """Buckets go by name, so they outlast a change of a key's value or limits."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._buckets = defaultdict[tuple[str, Unit], TokenBucket](TokenBucket)

    def admit(self, key: ClientKey) -> None:
        """Count a request, or raise RateLimited. One that is refused costs nothing."""
        self.check(key, *UNITS)
        self.spend(key, "requests", 1)

    def check(self, key: ClientKey, *units: Unit) -> None:
        """Raise RateLimited if the key has run out of any of these."""
        buckets = self._limited(key, *units)
        if empty := [(b.seconds_until(1), b.per_minute, u) for u, b in buckets if not b.remaining]:
            wait, limit, unit = max(empty)
            seconds = max(math.ceil(wait), 1)
            problem = f"this key's limit is {limit} {unit} a minute; try again in {seconds} s"
            error = RateLimited(problem)
            error.retry_after = seconds
            raise error

    def spend(self, key: ClientKey, unit: Unit, amount: float) -> None:
        """Never refuses: a reply's tokens are known only once they have been generated."""
        for _, bucket in self._limited(key, unit):
            bucket.spent += amount

    def headers(self, key: ClientKey) -> dict[str, str]:
        headers = {}
        for unit, bucket in self._limited(key, *UNITS):
            headers[f"x-ratelimit-limit-{unit}"] = str(bucket.per_minute)
            headers[f"x-ratelimit-remaining-{unit}"] = str(bucket.remaining)
            headers[f"x-ratelimit-reset-{unit}"] = _duration(
                bucket.seconds_until(bucket.per_minute)
            )
        return headers

    def _limited(self, key: ClientKey, *units: Unit) -> Iterator[tuple[Unit, TokenBucket]]:
        """The key's bucket, refilled, for each of these units that it has a limit on."""
        rates = {"requests": key.limits.requests_per_minute, "tokens": key.limits.tokens_per_minute}
        for unit in units:
            if per_minute := rates[unit]:
                bucket = self._buckets[key.name, unit]
                bucket.refill(self._clock(), per_minute)
                yield unit, bucket


def _duration(seconds: float) -> str:
    """As OpenAI writes one: `20ms`, `1.5s` or `6m0s`."""
    minutes, milliseconds = divmod(math.ceil(seconds * 1000), 60_000)
    if minutes:
        return f"{minutes}m{milliseconds / 1000:g}s"
    return f"{milliseconds}ms" if 0 < milliseconds < 1000 else f"{milliseconds / 1000:g}s"
