"""The configs that ship: one for each model, and layouts that spread any of them over nodes."""

import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from deployments.launch.entries import Tree as Tree
from deployments.launch.entries import entries_of, gpus_of
from deployments.launch.shares import share_gpus
from omni_ray.config import Args, Count, Name, Role, Settings, merge_patch, parse
from omni_ray.errors import ConfigError
from omni_ray.models import open_models, stages_of
from omni_ray.models.base import Model
from omni_ray.stages import STAGES, StageName

logger = logging.getLogger("omni_ray.layouts")
IMPORT_PATHS = ("deployments.app:build", "deployments.app.build")
_HERE = Path(__file__).parents[1]  # a wheel has the configs inside the package
FOLDER = _HERE / "configs" if (_HERE / "configs").is_dir() else _HERE.parent / "configs"
# The stages that any model of a role has. Only for a model that this machine cannot open.
ROLE_STAGES: dict[Role, tuple[StageName, ...]] = {
    "asr": ("encoder", "thinker"),
    "llm": ("thinker",),
    "tts": ("talker", "vocoder"),
    "omni": STAGES,
}


class Layout(Settings):
    """A layout file. Each part is a merge patch for a config, so null removes a key."""

    extends: Name | None = None
    serve: Tree = {}
    application: Tree = {}
    gateway: Tree = {}
    stages: dict[StageName, Tree] = {}
    gpu_stages: dict[StageName, Tree] = {}  # for those that have a GPU in the model's config
    shared_gpus: Count | None = None  # of one machine, which the stages divide by need


def find_config(name: str, kind: str = "") -> Path:
    """A file, or the name of one that ships with the package."""
    shipped = {path.stem: path for path in (FOLDER / kind).glob("*.yaml")}
    if Path(name).is_file():
        return Path(name)
    if found := shipped.get(name.removeprefix(f"{Path('configs', kind)}/").removesuffix(".yaml")):
        return found
    raise ConfigError(
        f"there is no file '{name}'; these {kind or 'configs'} ship: {', '.join(sorted(shipped))}"
    )


def load(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"cannot read {path}: {' '.join(str(error).split())}") from None


def apply_layout(config: Tree, name: str, card: int | None = None) -> Tree:
    """A Serve config with this layout, and those that it extends, merged into it.

    `card` is the bytes of each GPU, if that is known.
    """
    layouts = _chain(name, ())
    for layout in layouts:
        config = merge_patch(config, layout.serve)
    applications = [
        _place(application, layouts, card)
        if application.get("import_path") in IMPORT_PATHS
        else application
        for application in config["applications"]
    ]
    return config | {"applications": applications}


def _chain(name: str, seen: tuple[Path, ...]) -> list[Layout]:
    """A layout, after those that it extends."""
    if (path := find_config(name, "layouts").resolve()) in seen:
        raise ConfigError(f"the layout {path.name} extends itself")
    layout = parse(Layout, load(path), path.name)
    if "applications" in layout.serve:
        raise ConfigError(f"{path.name}: `applications` are the config's; use `application`")
    if not layout.extends:
        return [layout]
    beside = path.parent / layout.extends
    return [*_chain(str(beside) if beside.is_file() else layout.extends, (*seen, path)), layout]


def without_unused_stages(application: Tree) -> Tree:
    """Leave out the listed stages that an omni model lacks, as one that cannot speak does."""
    if application["import_path"] not in IMPORT_PATHS or not application.get("deployments"):
        return application
    with suppress(ConfigError):  # whoever runs the config explains it
        if (args := parse(Args, application.get("args") or {}, "args")).omni:
            return _without_unused(application, args, open_models(args))
    return application


def _without_unused(application: Tree, args: Args, models: Sequence[Model]) -> Tree:
    listed, used = entries_of(application), stages_of(models)
    unused = [stage for stage in STAGES if stage in listed and stage not in used]
    if not (args.omni and models and unused):
        return application
    logger.warning("'%s' has no %s, so none is deployed", args.omni.model, " or ".join(unused))
    return application | {"deployments": [listed[name] for name in listed if name not in unused]}


def _place(application: Tree, layouts: Sequence[Layout], card: int | None) -> Tree:
    patched = application
    for layout in layouts:
        patched = merge_patch(patched, layout.application)
    args = parse(Args, patched.get("args") or {}, "args")
    try:
        models = open_models(args)
        needed = set(stages_of(models))
    except ConfigError as error:  # the checkpoint may be only on the cluster
        models, needed = [], {stage for role in args.roles for stage in ROLE_STAGES[role]}
        if not entries_of(application).keys() >= set(STAGES):
            usual = "so placing each role's usual stages, and those listed"
            logger.warning("%s; %s", error.message, usual)
    application = _without_unused(application, args, models)
    stages = [stage for stage in STAGES if stage in needed or stage in entries_of(application)]
    for layout in layouts:
        application = _patch_application(application, layout, stages, models, card)
    return application


def _patch_application(
    application: Tree,
    layout: Layout,
    stages: Sequence[StageName],
    models: Sequence[Model],
    card: int | None,
) -> Tree:
    listed = entries_of(application)
    application = merge_patch(application, layout.application)
    gateway = merge_patch(listed.get("gateway", {"name": "gateway"}), layout.gateway)
    entries = {
        stage: merge_patch(listed.get(stage, {"name": stage}), layout.stages.get(stage, {}))
        for stage in stages
    }
    if layout.shared_gpus:
        gpus = share_gpus(entries, models, layout.shared_gpus, card)
    else:
        gpus = {s: math.ceil(gpus_of(entries[s])) for s in stages if s in layout.gpu_stages}
    if layout.gpu_stages and not any([*gpus.values(), *map(gpus_of, entries.values())]):
        raise ConfigError("the layout is for GPUs, and the config gives no stage `num_gpus`")
    for stage in filter(gpus.get, stages):
        # Serve would replace all of our default options, `num_cpus` among them.
        entries[stage].setdefault("ray_actor_options", {"num_cpus": 0})
        entry = merge_patch(entries[stage], {"ray_actor_options": {"num_gpus": gpus[stage]}})
        entries[stage] = merge_patch(entry, layout.gpu_stages.get(stage, {}))
    others = [entry for name, entry in listed.items() if name not in ("gateway", *stages)]
    return application | {"deployments": [gateway, *entries.values(), *others]}
