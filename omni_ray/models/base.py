"""`Model`, the base class of a model family."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import ModelConfig, Role
from omni_ray.errors import ConfigError
from omni_ray.runtime.memory import MemoryNeeds
from omni_ray.speakers.weights import SpeakerWeights
from omni_ray.stages import ModelSpec, Runtime, Stage, StageName
from omni_ray.watermark import Watermark


class Model(ABC):
    """A checkpoint and its options, without weights. It is pickled to each replica."""

    role: ClassVar[Role]  # the config key that its checkpoints go under
    title: ClassVar[str]  # completes "this checkpoint is ..."
    cpu_stages: ClassVar[tuple[StageName, ...]] = ()  # which cannot use a GPU
    watermark: Watermark | None = None  # for its vocoder's audio
    speaker_weights: SpeakerWeights | None = None  # for a speaker encoder beside its own

    def __init__(self, checkpoint: Checkpoint, config: ModelConfig, where: str) -> None:
        self.checkpoint = checkpoint
        self.config = config
        spec = self.describe(where)
        source = config.model, checkpoint.revision or config.revision  # on the hub, a commit
        version = hashlib.sha256(repr(source).encode()).hexdigest()[:8]
        name = config.name or spec.name
        self.spec = replace(spec, name=name, aliases=config.aliases, version=version)

    def add_watermark(self, watermark: Watermark) -> None:
        self.watermark = watermark
        self.spec = replace(self.spec, watermarked=True)

    def add_speaker_encoder(self, weights: SpeakerWeights) -> None:
        self.speaker_weights = weights
        self.spec = replace(self.spec, speaker_encoder=weights.id)

    @staticmethod
    @abstractmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        """Whether a checkpoint is of this family. Decide from its files, never its name."""

    @staticmethod
    def runs_elsewhere(config: ModelConfig) -> bool:
        """Whether the config names another server for this family to call. It has no files then."""
        return False

    @abstractmethod
    def describe(self, where: str) -> ModelSpec:
        """Check `config.options`, which stand at `where` in the config, and give the spec."""

    @abstractmethod
    def weight_files(self) -> list[str]:
        """The large files, for downloading ahead of the replicas."""

    def needed_files(self) -> list[str]:
        """Every file that `load` may read, for `omni-ray download`."""
        return [*self.checkpoint.small_files(), *self.weight_files()]

    def adopt_commit(self) -> None:
        """Use its commit for offline starts, unless only the earlier one has its weights here."""
        try:
            weights = self.weight_files()
        except ConfigError:  # such as a checkpoint in a format that only vLLM loads
            weights = list(self.checkpoint.files)
        self.checkpoint.adopt(weights)

    def gpus(self, stage: StageName) -> int:
        """The GPUs that its options demand for a stage."""
        return 0

    def check_weights(self, runtime: Runtime) -> None:
        """Refuse weights that `load` could not read there. Called before they are downloaded."""
        return

    def memory(self, runtime: Runtime) -> MemoryNeeds | None:
        """What `load` would need, from config files alone. None if that is unknown."""
        return None

    @abstractmethod
    def load(self, runtime: Runtime) -> Stage:
        """Load this model's part in `runtime.stage`. Heavy imports belong in here."""
