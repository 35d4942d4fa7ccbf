"""The models that a replica has. During a rolling update, they differ from its gateway's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from omni_ray.errors import ModelNotLoaded, ModelRemoved
from omni_ray.payload import Payload
from omni_ray.stages import ModelSpec
from omni_ray.text.voice_mix import is_mix, parse_mix


@dataclass(frozen=True)
class Inventory:
    """It is plain JSON, so that a router can read it before it chooses a replica."""

    voices: Mapping[str, Sequence[str]]  # by `ModelSpec.id`; none if a request brings its own
    generation: float = 0  # of the config; a later one's is greater

    @classmethod
    def of(cls, specs: Sequence[ModelSpec], generation: float = 0) -> "Inventory":
        voices = {spec.id: [] if spec.cloning else [*spec.voices] for spec in specs}
        voices |= {spec.speaker_encoder: [] for spec in specs if spec.speaker_encoder}
        return cls(voices, generation)

    def lacks(self, request: Payload) -> str | None:
        """The model or voice that a call needs and this replica does not have, in words."""
        if (model := request.option("model", str, None)) is None:
            return None
        if (voices := self.voices.get(model)) is None:
            return f"the model '{model}'"
        voice = request.option("voice", str, "")
        if not (voice and voices) or voice in voices:
            return None
        if is_mix(voice) and all(part in voices for part, _ in parse_mix(voice)):
            return None
        return f"the voice '{voice}'"

    def check(self, request: Payload) -> None:
        """Refuse a call that would run on another model than its gateway meant."""
        if not (missing := self.lacks(request)):
            return
        if request.option("generation", float, 0.0) > self.generation:
            raise ModelNotLoaded(f"{missing} is not loaded yet")
        raise ModelRemoved(f"an update has removed {missing}; try again, or reconnect")
