"""The upstream's API key: reads it, and keeps it out of errors, replies and logs."""

import logging
import os
import re
from itertools import groupby

from omni_ray.errors import ConfigError

MASK = "[redacted]"
# A run of so many of the key's characters gives some of it away. A shorter key stays in a reply:
# it is a placeholder such as "EMPTY" or "ollama", and a word that the reply may need.
TELLING = 8
HTTP_LOGGERS = ("httpx2", "httpcore2.http11")  # they log a response's status line and headers


class ApiKey:
    """The key in an environment variable, or no key."""

    def __init__(self, variable: str | None) -> None:
        self.value = os.environ.get(variable, "").strip() if variable else ""
        if variable and not self.value:
            raise ConfigError(f"api_key_env: {variable} is not set where the thinker runs")
        if not re.fullmatch("[!-~]*", self.value):
            raise ConfigError(f"api_key_env: {variable} has a space or a character outside ASCII")
        starts = range(len(self.value) - TELLING + 1)
        self._runs = {self.value[start : start + TELLING] for start in starts}
        if self.value:
            for name in HTTP_LOGGERS:
                logging.getLogger(name).addFilter(self._redact_record)

    def redact(self, text: str) -> str:
        """Mask the key in a message, even where it is cut short or partly escaped."""
        if 0 < len(self.value) < TELLING:
            return re.sub(rf"(?<!\w){re.escape(self.value)}(?!\w)", MASK, text)
        starts = (n for n in range(len(text)) if text[n : n + TELLING] in self._runs)
        hidden = {n for start in starts for n in range(start, start + TELLING)}
        spans = groupby(range(len(text)), hidden.__contains__)
        return "".join(MASK if masked else "".join(text[n] for n in span) for masked, span in spans)

    def _redact_record(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if (redacted := self.redact(message)) != message:
            record.msg, record.args = redacted, ()
        return True


class KeyFilter:
    """An incremental filter that masks the whole key in a reply."""

    def __init__(self, key: ApiKey) -> None:
        self._key = key.value if len(key.value) >= TELLING else ""
        self._held = ""

    @property
    def holding(self) -> bool:
        return bool(self._held)

    def mask(self, text: str) -> str:
        return text.replace(self._key, MASK) if self._key else text

    def feed(self, text: str) -> str:
        text = self.mask(self._held + text)
        tails = range(max(len(text) - len(self._key), 0), len(text))
        cut = next((n for n in tails if self._key.startswith(text[n:])), len(text))
        self._held = text[cut:]
        return text[:cut]

    def finish(self) -> str:
        """What only began like the key. Much of it is the key, cut short."""
        held, self._held = self._held, ""
        return MASK if len(held) >= TELLING else held
