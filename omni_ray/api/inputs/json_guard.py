"""Limits JSON's depth and structure before it is parsed, which can take fifty times its bytes."""

import numpy as np

from omni_ray.errors import InvalidRequest, TooLarge

STRUCTURE_BYTES = 2**20
STEPS = np.zeros(256, np.int8)  # each byte's change of depth
STEPS[list(b"[{")], STEPS[list(b"]}")] = 1, -1


class JsonGuard:
    """Scans one document as it arrives. Structure is all but strings' contents and whitespace."""

    def __init__(self, max_depth: int, max_structure: int = STRUCTURE_BYTES) -> None:
        self._max_depth = max_depth
        self._max_structure = max_structure
        self._depth = 0
        self._structure = 0
        self._in_string = False
        self._backslash = b""

    def feed(self, chunk: bytes) -> None:
        text = (self._backslash + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._backslash = b"\\" if text.endswith(b"\\") else b""
        quotes = text.count(b'"')
        self._count_structure(quotes)
        # Pieces between quotes are outside and inside strings by turns.
        first = 1 if self._in_string else 0
        outside = b"".join(text.split(b'"')[first::2]).translate(None, b" \t\r\n")
        if quotes % 2:
            self._in_string = not self._in_string
        self._count_structure(len(outside))
        if outside:
            depths = self._depth + np.cumsum(STEPS[np.frombuffer(outside, np.uint8)], dtype=int)
            self._depth = int(depths[-1])
            if depths.max() > self._max_depth:
                raise InvalidRequest(f"the JSON nests deeper than the limit of {self._max_depth}")

    def _count_structure(self, size: int) -> None:
        self._structure += size
        if self._structure > self._max_structure:
            raise TooLarge(f"the JSON has over {self._max_structure} bytes outside its strings")
