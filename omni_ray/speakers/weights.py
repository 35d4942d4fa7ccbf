"""Finds the speaker encoder's weights: in the config's folder, or in Resemblyzer's wheel.

That package cannot be a dependency, since one of its own needs a compiler.
"""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from omni_ray.checkpoint.damage import damage_in
from omni_ray.checkpoint.wheels import WheelFile
from omni_ray.checkpoint.wheels import run_module as run_module
from omni_ray.errors import ConfigError
from omni_ray.local_only import users_path

FILE, VERSION = "pretrained.pt", "0.1.4"
MAKERS_WEIGHTS = WheelFile(
    distribution="resemblyzer",
    version=VERSION,
    package="resemblyzer",
    file=FILE,
    sha256="39373b86598fa3da9fcddee6142382efe09777e8d37dc9c0561f41f0070f134e",
    offline_help="`speaker_encoder` in docs/configuration.md",
)


@dataclass(frozen=True)
class SpeakerWeights:
    """Where the weights are to come from. Nothing is read until `path`."""

    folder: Path | None = None

    @classmethod
    def of(cls, setting: str | bool) -> "SpeakerWeights":
        """From the config's `speaker_encoder`."""
        if isinstance(setting, bool):
            return cls()
        if not ((folder := users_path(setting)) / FILE).is_file():
            raise ConfigError(f"args.speaker_encoder: '{setting}' is not a folder with {FILE}")
        return cls(folder.resolve())

    @property
    def id(self) -> str:
        """What a stage call asks for, like `ModelSpec.id`."""
        source = os.fsencode(self.folder or MAKERS_WEIGHTS.requirement)
        return f"speaker-encoder@{hashlib.sha256(source).hexdigest()[:8]}"

    def path(self) -> Path:
        """The file, which is downloaded if need be."""
        if self.folder:
            if problem := damage_in(path := self.folder / FILE):
                raise ConfigError(f"{path} is damaged: {problem}; replace it with a good copy")
            return path
        return MAKERS_WEIGHTS.path()
