"""Kokoro (StyleTTS 2) text to speech. The talker sends the vocoder prosody: see `messages.py`."""

from pathlib import PurePosixPath

from pydantic import StrictBool

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Name, parse
from omni_ray.errors import ConfigError, InvalidRequest
from omni_ray.models.common.onnx_speech import SPEECH_ROUTES, OnnxSpeechModel, VoiceOptions
from omni_ray.models.kokoro.g2p import LANGUAGES
from omni_ray.models.kokoro.voices import VoiceStyles, voice_file
from omni_ray.runtime.memory import MIB, MemoryNeeds
from omni_ray.stages import ModelSpec, Runtime, Stage
from omni_ray.text.voice_mix import parse_mix

DEFAULT_VOICE = "af_heart"
# The float32 graph's parts. The working memory is an estimate for a long clause.
TALKER_MEMORY = MemoryNeeds(weights=108 * MIB, working=256 * MIB)
VOCODER_MEMORY = MemoryNeeds(weights=204 * MIB, working=512 * MIB)
WHOLE_CLAUSE_MEMORY = MemoryNeeds(VOCODER_MEMORY.weights, working=1536 * MIB)


class KokoroOptions(VoiceOptions):
    """The options under `args.tts`. Without `voices`, every voice is served."""

    onnx_file: Name = "onnx/model.onnx"
    whole_clauses: StrictBool = False  # a later start, for audio that has no seams


class Kokoro(OnnxSpeechModel):
    """One model of 82M parameters, with a small file for each voice, on ONNX Runtime."""

    title = "Kokoro's ONNX export (config.json, tokenizer.json, onnx/model.onnx, voices/NAME.bin)"

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        config = checkpoint.optional_json("config.json")
        return config.get("model_type") == "style_text_to_speech_2"

    def describe(self, where: str) -> ModelSpec:
        self.options = options = parse(KokoroOptions, self.config.options, where)
        self._require_files()
        available = self._available_voices()
        named = [part for name in options.named for part in self._parts(name, available, where)]
        usable = [name for name in available if name.startswith(LANGUAGES)]
        first = options.named or [DEFAULT_VOICE if DEFAULT_VOICE in usable else usable[0]]
        self.voices = list(dict.fromkeys(named if options.voices else usable))
        self.warm_voices = first
        return ModelSpec(
            self.checkpoint.name,
            SPEECH_ROUTES,
            voices=tuple(dict.fromkeys([*first, *self.voices])),
            supports_speed=True,
            mixes_voices=True,
        )

    def weight_files(self) -> list[str]:
        return [self.options.onnx_file, *map(voice_file, self.voices)]

    def memory(self, runtime: Runtime) -> MemoryNeeds | None:
        if runtime.stage == "talker":
            return TALKER_MEMORY
        return WHOLE_CLAUSE_MEMORY if self.options.whole_clauses else VOCODER_MEMORY

    def load(self, runtime: Runtime) -> Stage:
        graph_path = self.checkpoint.path(self.options.onnx_file)
        if runtime.stage == "talker":
            from omni_ray.models.kokoro.talker import KokoroTalker

            styles = VoiceStyles(self.checkpoint, self.voices)
            return KokoroTalker(self.checkpoint, graph_path, styles, self.warm_voices, runtime)
        from omni_ray.models.kokoro.vocoder import KokoroVocoder

        return KokoroVocoder(graph_path, self.options.whole_clauses, runtime)

    def _require_files(self) -> None:
        name, files = self.checkpoint.name, self.checkpoint.files
        if "tokenizer.json" not in files:
            raise ConfigError(f"'{name}' has no tokenizer.json")
        if self.options.onnx_file not in files:
            graphs = ", ".join(sorted(file for file in files if file.endswith(".onnx")))
            hint = f"; set `onnx_file` to one of {graphs}" if graphs else ""
            raise ConfigError(f"'{name}' has no {self.options.onnx_file}{hint}")

    def _available_voices(self) -> list[str]:
        stems = {PurePosixPath(file).stem for file in self.checkpoint.files}
        names = sorted(stem for stem in stems if voice_file(stem) in self.checkpoint.files)
        if not any(name.startswith(LANGUAGES) for name in names):
            raise ConfigError(
                f"'{self.checkpoint.name}' has no voices. Serve a folder with the model's files "
                f"and a file for each voice, such as {voice_file(DEFAULT_VOICE)}; the makers' npm "
                "package kokoro-js has them too"
            )
        return names

    def _parts(self, name: str, available: list[str], where: str) -> list[str]:
        """The voices in a name from the config, which may be a mix."""
        try:
            parts = [part for part, _ in parse_mix(name)]
        except InvalidRequest as error:
            raise ConfigError(f"{where}: {error.message}") from None
        for part in parts:
            if part not in available:
                raise self._unknown_voice(part, available)
            if not part.startswith(LANGUAGES):
                raise ConfigError(
                    f"rename the voice '{part}': its first letter must give its language, as one "
                    f"of {', '.join(LANGUAGES)}"
                )
        return parts
