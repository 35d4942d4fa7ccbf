"""Kokoro's voices. Each is a file of style vectors, one for each length of input."""

from collections.abc import Iterable

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import ConfigError
from omni_ray.payload import Array
from omni_ray.text.voice_mix import Mix

STYLE_SIZE = 256
MOST_TOKENS = 510  # that the model reads at once, between its two edge tokens


def voice_file(name: str) -> str:
    return f"voices/{name}.bin"


class VoiceStyles:
    def __init__(self, checkpoint: Checkpoint, names: Iterable[str]) -> None:
        self._tables = {name: _read(checkpoint, voice_file(name)) for name in names}

    def style(self, mix: Mix, tokens: int) -> Array:
        """The weighted mean of the voices' vectors for an input of this length, as `[1, 256]`."""
        rows = [self._tables[name][tokens - 1] * np.float32(weight) for name, weight in mix]
        style: Array = np.sum(rows, axis=0, keepdims=True)
        return style


def _read(checkpoint: Checkpoint, file: str) -> Array:
    data = checkpoint.path(file).read_bytes()
    rows, rest = divmod(len(data), 4 * STYLE_SIZE)
    if rest or rows < MOST_TOKENS:
        raise ConfigError(
            f"{file} of '{checkpoint.name}' is not a Kokoro voice: it has {len(data)} bytes, not "
            f"{MOST_TOKENS} rows of {STYLE_SIZE} float32 values; {checkpoint.remedy(file)}"
        )
    return np.frombuffer(data, "<f4").reshape(rows, STYLE_SIZE)
