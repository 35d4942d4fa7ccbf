"""Opens a config's models, and loads their stages. `registry` finds the families."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from omni_ray.checkpoint import Checkpoint, gguf_hint
from omni_ray.config import Args, ModelConfig, Role
from omni_ray.errors import ConfigError
from omni_ray.models import registry
from omni_ray.models.base import Model
from omni_ray.models.plan import StagePlan
from omni_ray.runtime import memory
from omni_ray.runtime.threads import at_low_priority
from omni_ray.speakers.stage import SpeakerEncoder
from omni_ray.speakers.weights import SpeakerWeights
from omni_ray.stages import DIARIZE, STAGES, WATERMARK, Runtime, Stage, StageName, part_key
from omni_ray.watermark import Watermark
from omni_ray.watermark.relay import AudioRelay

logger = logging.getLogger(__name__)
if TYPE_CHECKING:
    FAMILIES: dict[str, Role]
else:

    def __getattr__(name: str) -> dict[str, Role]:
        # Not at import: the families that it lists import this package.
        if name == "FAMILIES":
            return registry.roles()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def open_models(args: Args) -> list[Model]:
    """Recognise each entry's checkpoint and check its options. No weights are read."""
    models = []
    owners: dict[tuple[Role, str], str] = {}  # the entry that has each name in a role
    for role, config, where in args.entries:
        try:
            model = _open(role, config, where)
        except ConfigError as error:
            prefix = "" if error.message.startswith(where) else f"{where}: "
            raise ConfigError(prefix + error.message) from None
        for name in model.spec.names:
            if (owner := owners.setdefault((role, name), where)) != where:
                remedy = "a `name` of its own" if name == model.spec.name else "another alias"
                raise ConfigError(f"{where}: {owner} is also called '{name}'; give one {remedy}")
        models.append(model)
    if args.watermark:
        speaking = [model for model in models if "vocoder" in model.spec.stages]
        if not speaking:
            raise ConfigError("args.watermark: none of the models speaks")
        for model in speaking:
            model.add_watermark(Watermark(args.watermark))
    if args.speaker_encoder:
        weights = SpeakerWeights.of(args.speaker_encoder)
        for model in models:
            if "encoder" in model.spec.routes.get("transcribe", ()):
                model.add_speaker_encoder(weights)
    return models


def stages_of(models: Sequence[Model]) -> list[StageName]:
    """The stages that any of these models has, in order."""
    return [stage for stage in STAGES if any(stage in model.spec.stages for model in models)]


def plan_stage(models: Sequence[Model], runtime: Runtime) -> StagePlan:
    """Plan a replica's memory on its own GPU. Raises a ConfigError if the stage cannot fit."""
    plan = StagePlan.of(models, runtime).fit(memory.gpu_bytes() if runtime.gpus else None)
    if plan.problem:
        raise ConfigError(f"{plan.problem}; see `omni-ray plan`")
    if plan.is_tight:
        logger.warning("the %s may run out of GPU memory; see `omni-ray plan`", runtime.stage)
    return plan


def load_stage(
    models: Sequence[Model], runtime: Runtime, plan: StagePlan | None = None
) -> dict[str, Stage]:
    """Each model's part in one stage, loaded and warm. `plan` is `plan_stage`'s.

    The first model for a task is under that task's name, and any other under its `part_key`.
    """
    parts: dict[str, Stage] = {}
    for planned in (plan or plan_stage(models, runtime)).models:
        model = planned.model
        own = replace(runtime, threads=model.config.threads or runtime.threads)
        if planned.on_gpu:
            cache = planned.cache if runtime.cache_bytes is None else runtime.cache_bytes
            own = replace(own, gpu_memory=planned.share, cache_bytes=cache)
        elif runtime.gpus:
            logger.warning("'%s' does not use the %s's GPU", model.spec.name, runtime.stage)
        try:
            part = (
                _load(model, own) if runtime.gpus else at_low_priority(partial(_load, model, own))
            )
        except Exception as error:  # each library has its own way to say "bad file"
            doing = f"the {runtime.stage} cannot load"
            raise _explained(error, doing, model.checkpoint, model.needed_files()) from error
        for task in model.spec.routes:
            parts[part_key(task, model.spec.id) if task in parts else task] = part
        if runtime.stage == "encoder" and model.speaker_weights:
            parts.setdefault(DIARIZE, SpeakerEncoder(model.speaker_weights, own))
        if runtime.stage == "vocoder":
            # During a rolling update, a gateway may expect a watermark that this config lacks.
            parts.setdefault(WATERMARK, part if model.watermark else AudioRelay())
    return parts


def _load(model: Model, runtime: Runtime) -> Stage:
    part = model.load(runtime)
    if runtime.stage == "vocoder" and model.watermark:
        return model.watermark.around(part, runtime)
    return part


def _open(role: Role, config: ModelConfig, where: str) -> Model:
    families = registry.families()
    for family, its_role in families.items():
        if its_role == role and family.runs_elsewhere(config):
            return family(Checkpoint(config.model, frozenset()), config, where)
    for family, its_role in families.items():
        if family.runs_elsewhere(config):
            raise ConfigError(f"{family.title} can only go under {its_role}")
    if "://" in config.model:
        raise ConfigError("`model` is a hub id or a folder; an LLM server's address is `base_url`")
    checkpoint = Checkpoint.locate(config.model, config.revision)
    try:
        return _recognise(checkpoint, role, config, where)
    except ConfigError as error:
        raise ConfigError(error.message + _cache_note(error, checkpoint)) from None
    except Exception as error:
        raise _explained(error, "cannot open", checkpoint, checkpoint.small_files()) from error


def _recognise(checkpoint: Checkpoint, role: Role, config: ModelConfig, where: str) -> Model:
    families = registry.families()
    fitting = [family for family, its_role in families.items() if its_role == role]
    for family in fitting:
        if family.recognises(checkpoint):
            return family(checkpoint, config, where)
    for family, its_role in families.items():
        if family.recognises(checkpoint):
            raise ConfigError(f"'{config.model}' is {family.title}; put it under {its_role}")
    expected = " or ".join(family.title for family in fitting)
    hint = gguf_hint(checkpoint.files)
    raise ConfigError(f"the files of '{config.model}' are not those of {expected}{hint}")


def _explained(
    error: Exception, doing: str, checkpoint: Checkpoint, files: Sequence[str]
) -> ConfigError:
    """A failure, with the name and remedy of any of these files that is damaged."""
    if isinstance(error, ConfigError):
        message = error.message
    else:
        message = f"{doing} '{checkpoint.name}': {type(error).__name__}: {error}"
    if " is damaged" not in message and (found := checkpoint.first_damage(files)):
        # On one line, which is all that `omni-ray serve` shows of a replica's error.
        message = f"{' '.join(message.split())}; {checkpoint.damaged(*found).message}"
    return ConfigError(message + _cache_note(error, checkpoint))


def _cache_note(error: Exception, checkpoint: Checkpoint) -> str:
    """A file that seems to be missing may only be missing from the cache."""
    if not checkpoint.unlisted or checkpoint.unlisted in str(error):
        return ""
    return f"; only the cached files are known, as the hub gave no list: {checkpoint.unlisted}"
