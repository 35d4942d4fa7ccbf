"""Piper (VITS) text to speech. The talker sends the vocoder latents: see `messages.py`."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import Field

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import parse
from omni_ray.errors import ConfigError
from omni_ray.models.common.onnx_speech import SPEECH_ROUTES, OnnxSpeechModel, VoiceOptions
from omni_ray.runtime.memory import MemoryNeeds
from omni_ray.stages import ModelSpec, Runtime, Stage

DEFAULT_VOICE = "en_US-ljspeech-medium"
Scale = Annotated[float, Field(ge=0, le=2, strict=True)]


class PiperOptions(VoiceOptions):
    """The options under `args.tts`."""

    noise_scale: Scale | None = None
    noise_w: Scale | None = None
    precision: Literal["int8", "float32"] | None = None  # of the flow; by default, int8 on a CPU


@dataclass(frozen=True)
class PiperSpeaker:
    """One served voice: its ONNX file, that file's JSON config, and a speaker id within it."""

    file: str
    config: dict[str, Any]
    number: int


class Piper(OnnxSpeechModel):
    """The smallest speaking family: a talker and a vocoder, on ONNX Runtime."""

    title = "a set of Piper voices (NAME.onnx beside NAME.onnx.json)"

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return bool(_voice_files(checkpoint))

    def describe(self, where: str) -> ModelSpec:
        self.options = options = parse(PiperOptions, self.config.options, where)
        files = _voice_files(self.checkpoint)
        names = options.named
        if not names:
            names = [DEFAULT_VOICE] if DEFAULT_VOICE in files else sorted(files)
        self.speakers: dict[str, PiperSpeaker] = {}
        for name in names:
            self.speakers |= self._speakers(name, files, options)
        voices = tuple(self.speakers)
        return ModelSpec(self.checkpoint.name, SPEECH_ROUTES, voices=voices, supports_speed=True)

    def weight_files(self) -> list[str]:
        return sorted({speaker.file for speaker in self.speakers.values()})

    def memory(self, runtime: Runtime) -> MemoryNeeds | None:
        from omni_ray.models.piper.memory import memory

        return memory(self.speakers.values(), runtime)

    def load(self, runtime: Runtime) -> Stage:
        if runtime.stage == "talker":
            from omni_ray.models.piper.talker import PiperTalker

            return PiperTalker(self.checkpoint, self.speakers, runtime)
        from omni_ray.models.piper.vocoder import PiperVocoder

        if runtime.gpus and self.options.precision == "int8":
            raise ConfigError("Piper's precision int8 is for the CPU; remove it, or the `num_gpus`")
        int8 = not runtime.gpus and self.options.precision != "float32"
        return PiperVocoder(self.checkpoint, self.speakers, runtime, int8)

    def _speakers(
        self, name: str, files: dict[str, str], options: PiperOptions
    ) -> dict[str, PiperSpeaker]:
        """A voice with several speakers is also served as `voice:speaker` for each."""
        voice = name.partition(":")[0]
        if voice not in files:
            raise self._unknown_voice(name, files)
        config = self.checkpoint.json(f"{files[voice]}.json")
        noise = options.model_dump(include={"noise_scale", "noise_w"}, exclude_none=True)
        config["inference"] = config.get("inference", {}) | noise
        numbers = {voice: config.get("default_speaker_id", 0)}
        numbers |= {f"{voice}:{who}": n for who, n in config.get("speaker_id_map", {}).items()}
        if name not in numbers:
            raise self._unknown_voice(name, numbers)
        wanted = numbers if name == voice else [name]
        return {key: PiperSpeaker(files[voice], config, numbers[key]) for key in wanted}


def _voice_files(checkpoint: Checkpoint) -> dict[str, str]:
    graphs = (file for file in sorted(checkpoint.files) if file.endswith(".onnx"))
    return {PurePosixPath(f).stem: f for f in graphs if f"{f}.json" in checkpoint.files}
