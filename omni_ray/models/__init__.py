"""The model families. Each is imported only when a config has a role that it could fill."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Args, ModelConfig, Role
from omni_ray.errors import ConfigError
from omni_ray.models.base import Model
from omni_ray.runtime.threads import at_low_priority
from omni_ray.stages import STAGES, Runtime, Stage, StageName
from omni_ray.watermark import Watermark

logger = logging.getLogger(__name__)
FAMILIES: dict[str, Role] = {
    "whisper:Whisper": "asr",
    "qwen3_asr:Qwen3ASR": "asr",
    "chat_llm:ChatLLM": "llm",
    "piper:Piper": "tts",
    "cosyvoice3:CosyVoice3": "tts",
    "qwen3_omni:Qwen3Omni": "omni",
    "minicpm_o:MiniCpmO": "omni",
}


def open_models(args: Args) -> list[Model]:
    """Recognise each role's checkpoint and check its options. No weights are read."""
    models = []
    for role, config in args.roles.items():
        try:
            models.append(_open(role, config))
        except ConfigError as error:
            where = f"args.{role}"
            prefix = "" if error.message.startswith(where) else f"{where}: "
            raise ConfigError(prefix + error.message) from None
    if args.watermark:
        speaking = [model for model in models if "vocoder" in model.spec.stages]
        if not speaking:
            raise ConfigError("args.watermark: none of the models speaks")
        for model in speaking:
            model.watermark = Watermark(args.watermark)
    return models


def stages_of(models: Sequence[Model]) -> list[StageName]:
    return [stage for stage in STAGES if any(stage in model.spec.stages for model in models)]


def load_stage(models: Sequence[Model], runtime: Runtime) -> dict[str, Stage]:
    """Each model's part in one stage, loaded and warm, by task."""
    parts: dict[str, Stage] = {}
    present = [model for model in models if runtime.stage in model.spec.stages]
    sharing = sum(runtime.stage not in model.cpu_stages for model in present)
    if runtime.gpus and not sharing:
        names = " and ".join(f"'{model.spec.name}'" for model in present)
        raise ConfigError(f"the {runtime.stage} has a GPU, but {names} can use only the CPU")
    for model in present:
        own = replace(runtime, threads=model.config.threads or runtime.threads)
        if runtime.gpus and runtime.stage not in model.cpu_stages:
            own = replace(own, gpu_memory=min(runtime.gpus, 1) / sharing)
        elif runtime.gpus:
            logger.warning("'%s' does not use the %s's GPU", model.spec.name, runtime.stage)
        try:
            part = (
                _load(model, own) if runtime.gpus else at_low_priority(partial(_load, model, own))
            )
        except ConfigError:
            raise
        except Exception as error:  # each library has its own way to say "bad file"
            raise ConfigError(
                f"the {runtime.stage} cannot load '{model.checkpoint.name}': "
                f"{type(error).__name__}: {error}"
            ) from error
        parts.update(dict.fromkeys(model.spec.routes, part))
    return parts


def _load(model: Model, runtime: Runtime) -> Stage:
    part = model.load(runtime)
    if runtime.stage == "vocoder" and model.watermark:
        return model.watermark.around(part, runtime)
    return part


def _open(role: Role, config: ModelConfig) -> Model:
    checkpoint = Checkpoint.locate(config.model, config.revision)
    fitting = [_family(entry) for entry, fills in FAMILIES.items() if fills == role]
    for family in fitting:
        if family.recognises(checkpoint):
            return family(checkpoint, config, f"args.{role}")
    for entry, fills in FAMILIES.items():
        if _family(entry).recognises(checkpoint):
            raise ConfigError(f"'{config.model}' is {_family(entry).title}; put it under {fills}")
    expected = " or ".join(family.title for family in fitting)
    raise ConfigError(f"the files of '{config.model}' are not those of {expected}")


def _family(entry: str) -> type[Model]:
    module, name = entry.split(":")
    family: type[Model] = vars(import_module(f"{__name__}.{module}"))[name]
    return family
