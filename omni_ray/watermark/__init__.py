"""AudioSeal: an inaudible mark on the vocoder's audio. Torch is imported only where it runs."""

from importlib.util import find_spec
from pathlib import Path
from typing import IO, Literal

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import WatermarkConfig
from omni_ray.errors import ConfigError
from omni_ray.stages import Runtime, Stage

# AudioSeal takes 16 or 24 kHz, and never resamples. With one rate, a detector need not guess.
SAMPLE_RATE = 24_000
BITS = 16
AudioSealPart = Literal["generator", "detector"]


def file_name(part: AudioSealPart) -> str:
    return f"{part}_streaming.pth"


class Watermark:
    """The configured AudioSeal checkpoint. `around` wraps a vocoder in it."""

    def __init__(self, config: WatermarkConfig, where: str = "args.watermark") -> None:
        self.message = config.message
        self._where = where
        try:
            self._checkpoint = Checkpoint.locate(config.model, config.revision)
        except ConfigError as error:
            raise ConfigError(f"{where}: {error.message}") from None

    def file(self, part: AudioSealPart) -> Path:
        if not find_spec("audioseal"):
            raise ConfigError("watermarks need AudioSeal: install omni-ray[watermark]")
        try:
            return self._checkpoint.path(file_name(part))
        except ConfigError as error:
            raise ConfigError(f"{self._where}: {error.message}") from None

    def around(self, vocoder: Stage, runtime: Runtime) -> Stage:
        path = self.file("generator")
        from omni_ray.watermark.stage import Watermarked

        return Watermarked(vocoder, path, self.message, runtime)

    def detect(self, audio: IO[bytes]) -> tuple[float, int]:
        """The share of the audio that is marked, and its message."""
        path = self.file("detector")
        from omni_ray.watermark.detector import detect

        return detect(path, audio)
