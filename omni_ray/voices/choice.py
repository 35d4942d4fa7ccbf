"""Chooses the model and the built-in voice that a voice's name stands for. It does no I/O."""

import re
from collections.abc import Sequence
from dataclasses import replace

from omni_ray.errors import InvalidRequest
from omni_ray.pipeline import Pipeline, Voice
from omni_ray.stages import ModelSpec
from omni_ray.text.voice_mix import is_mix, mix_parts, spell_mix

OPENAI_VOICE = "alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse|default|"
# What clients written for OpenAI or for speaches send. Unless it is served, each means the default.
COMMON_VOICE = re.compile(f"{OPENAI_VOICE}|[ab][fm]_[a-z]+")
DEFAULT = "default"


class VoiceChoice:
    """A requested voice, and the `models` that may speak it. An error blames the field `param`.

    That is every model, unless the voice has a `model` or is written `MODEL/VOICE`.
    """

    def __init__(self, pipeline: Pipeline, voice: Voice, param: str) -> None:
        pipeline.spec("speak")
        self._served, self._voice, self._param = pipeline.models("speak"), voice, param
        self.models = [pipeline.speaker(voice)] if voice.model else self._served
        self._name = voice.name
        prefix, _, rest = voice.name.rpartition("/")
        if named := [spec for spec in self._served if prefix in spec.names]:
            if voice.model and named[0].name != voice.model:
                raise self._of_another_model(named[0])
            self.models, self._name = named, rest
        if self._name.lower() in ("", DEFAULT):  # whatever a later model has of that name
            self.models = self.models[:1]
        self._means_default = bool(COMMON_VOICE.fullmatch(self._name.lower()))

    @property
    def may_be_cloned(self) -> bool:
        """Whether only the store can tell which voice it is."""
        return any(spec.cloning for spec in self.models) and bool(self.stored_names())

    def stored_names(self) -> list[str]:
        """The names to look for in the store, in order, before `built_in`."""
        if self._owner(self.models):
            return []
        if not self._means_default:
            return [self._name]
        first = self.models[0]
        names = [self._name] if any(spec.cloning for spec in self.models) else []
        return [*names, DEFAULT] if first.cloning and not first.voices else names

    def built_in(self) -> Voice:
        """The voice, if it is not a stored one."""
        spec, name = self._owner(self.models) or self._default()
        sample = spec.cloning.samples[name] if spec.cloning else None
        return replace(self._voice, name=name, sample=sample, model=spec.name)

    def _owner(self, models: Sequence[ModelSpec]) -> tuple[ModelSpec, str] | None:
        """The first of these models that has the voice, and its exact name there."""
        for spec in models:
            if name := own_voice(spec, self._name):
                return spec, name
        for spec in models:
            if spec.mixes_voices and is_mix(self._name):
                asked = mix_parts(self._name, self._param)
                parts = [(own_voice(spec, part) or "", weight) for part, weight in asked]
                if all(part for part, _ in parts):
                    return spec, spell_mix(parts)
        return None

    def _default(self) -> tuple[ModelSpec, str]:
        spec = self.models[0]
        is_openais = re.fullmatch(OPENAI_VOICE, self._name.lower())
        if not is_openais and (elsewhere := self._owner(self._served)):
            raise self._of_another_model(elsewhere[0])
        if not self._means_default:
            raise self._unknown()
        if not spec.voices:
            raise InvalidRequest(
                f"'{spec.name}' has no voice of its own. Send `ref_audio`, or store a voice "
                f"named '{DEFAULT}' with POST /v1/audio/voices, or set the model's `voice` in "
                "the config",
                self._param,
            )
        return spec, spec.voices[0]

    def _of_another_model(self, owner: ModelSpec) -> InvalidRequest:
        problem = f"'{self._name}' is a voice of '{owner.name}', not of '{self.models[0].name}'"
        return InvalidRequest(problem, self._param)

    def _unknown(self) -> InvalidRequest:
        mixer = next((spec for spec in self.models if spec.mixes_voices), None)
        if mixer and is_mix(self._name):
            part = next(p for p, _ in mix_parts(self._name) if not own_voice(mixer, p))
            return InvalidRequest(f"'{mixer.name}' has no voice '{part}' to mix", self._param)
        listed = "them"
        if len(self.models) == 1 and not self.models[0].cloning:
            listed = ", ".join(self.models[0].voices[:10])
        problem = f"there is no voice '{self._name}'; /v1/audio/voices lists {listed}"
        return InvalidRequest(problem, self._param)


def own_voice(spec: ModelSpec, name: str) -> str | None:
    """The model's built-in voice of this name, in any case."""
    return next((voice for voice in spec.voices if voice.lower() == name.lower()), None)


def fixed_voice(spec: ModelSpec, name: str, param: str) -> str:
    """The built-in voice of one model that a name stands for."""
    return VoiceChoice(Pipeline([spec], {}), Voice(name), param).built_in().name


def cloning_model(models: Sequence[ModelSpec], param: str) -> ModelSpec:
    """The first of these models that clones voices."""
    spec = next((spec for spec in models if spec.cloning), models[0])
    require_cloning(spec, param)
    return spec


def require_cloning(spec: ModelSpec, param: str) -> None:
    if not spec.cloning:
        raise InvalidRequest(f"'{spec.name}' cannot clone a voice", param)
