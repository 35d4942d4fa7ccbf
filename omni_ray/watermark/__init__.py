"""A watermark on the vocoder's audio: AudioSeal's or Perth's. Torch is imported where it runs."""

from importlib.util import find_spec
from pathlib import Path
from typing import IO, Literal

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import WatermarkConfig, WatermarkMethod
from omni_ray.errors import ConfigError
from omni_ray.stages import Runtime, Stage
from omni_ray.watermark import perth
from omni_ray.watermark.detection import WatermarkDetector, WatermarkScore, decoded

# AudioSeal takes 16 or 24 kHz, and never resamples. With one rate, a detector need not guess.
SAMPLE_RATE = 24_000
BITS = 16
AudioSealPart = Literal["generator", "detector"]
NO_AUDIOSEAL = "this watermark needs AudioSeal: install omni-ray[watermark]"


def file_name(part: AudioSealPart, method: WatermarkMethod = "audioseal") -> str:
    """The file with a part's weights. Perth has both parts in one."""
    return perth.FILE if method == "perth" else f"{part}_streaming.pth"


def has_audioseal() -> bool:
    return find_spec("audioseal") is not None


class Watermark:
    """The configured method and its weights. `around` wraps a vocoder in it."""

    def __init__(self, config: WatermarkConfig, where: str = "args.watermark") -> None:
        self.method, self.message = config.method, config.message
        self._where = where
        self._checkpoint: Checkpoint | None = None  # or else Perth's own package has the weights
        try:
            if config.model:
                self._checkpoint = Checkpoint.locate(config.model, config.revision)
        except ConfigError as error:
            raise ConfigError(f"{where}: {error.message}") from None

    def file(self, part: AudioSealPart) -> Path:
        """A part's weights, which are downloaded if need be."""
        if self.method == "audioseal" and not has_audioseal():
            raise ConfigError(NO_AUDIOSEAL)
        try:
            if self._checkpoint:
                return self._checkpoint.path(file_name(part, self.method))
            return perth.MAKERS_WEIGHTS.path()
        except ConfigError as error:
            raise ConfigError(f"{self._where}: {error.message}") from None

    def around(self, vocoder: Stage, runtime: Runtime) -> Stage:
        path = self.file("generator")
        from omni_ray.watermark.stage import Watermarked

        return Watermarked(vocoder, path, self.message, runtime, self.method)

    def detector(self) -> WatermarkDetector:
        """Load the detector, for `detection.detect_in` to use on any number of files."""
        path = self.file("detector")
        from omni_ray.watermark.audioseal.detector import AudioSealDetector
        from omni_ray.watermark.perth.detector import PerthDetector

        return PerthDetector(path) if self.method == "perth" else AudioSealDetector(path)

    def detect(self, audio: IO[bytes]) -> WatermarkScore:
        """One file's score, and its message if the method carries one."""
        detector = self.detector()
        with decoded(audio, detector.sample_rate) as recording:
            return detector.score(recording)
