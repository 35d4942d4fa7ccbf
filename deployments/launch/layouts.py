"""The configs that ship: one for each model, and layouts that spread any of them over nodes."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from omni_ray.config import Args, Name, Role, Settings, merge_patch, parse
from omni_ray.errors import ConfigError
from omni_ray.models import open_models, stages_of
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
Tree = dict[str, Any]


class Layout(Settings):
    """A layout file. Each part is a merge patch for a config, so null removes a key."""

    extends: Name | None = None
    serve: Tree = {}
    application: Tree = {}
    gateway: Tree = {}
    stages: dict[StageName, Tree] = {}
    gpu_stages: dict[StageName, Tree] = {}  # for those that have a GPU in the model's config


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


def apply_layout(config: Tree, name: str) -> Tree:
    """A Serve config with this layout, and those that it extends, merged into it."""
    layouts = _chain(name, ())
    for layout in layouts:
        config = merge_patch(config, layout.serve)
    applications = [
        _place(application, layouts)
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


def _place(application: Tree, layouts: Sequence[Layout]) -> Tree:
    patched = application
    for layout in layouts:
        patched = merge_patch(patched, layout.application)
    args = parse(Args, patched.get("args") or {}, "args")
    stages = _stages_of(args, {entry["name"] for entry in application.get("deployments") or ()})
    for layout in layouts:
        application = _patch_application(application, layout, stages)
    return application


def _stages_of(args: Args, listed: set[str]) -> list[StageName]:
    """The stages in the models' specs, and any other that the config lists."""
    needed = set(listed)
    if not listed.issuperset(STAGES):
        try:
            needed.update(stages_of(open_models(args)))
        except ConfigError as error:  # the checkpoint may be only on the cluster
            logger.warning(
                "%s; so placing each role's usual stages, and those listed", error.message
            )
            needed.update(stage for role in args.roles for stage in ROLE_STAGES[role])
    return [stage for stage in STAGES if stage in needed]


def _patch_application(application: Tree, layout: Layout, stages: Sequence[StageName]) -> Tree:
    listed = {entry["name"]: entry for entry in application.get("deployments") or ()}
    application = merge_patch(application, layout.application)
    entries = {"gateway": merge_patch(listed.get("gateway", {"name": "gateway"}), layout.gateway)}
    suits_config = not layout.gpu_stages
    for stage in stages:
        entry = merge_patch(listed.get(stage, {"name": stage}), layout.stages.get(stage, {}))
        options = entry.get("ray_actor_options")
        gpus = options.get("num_gpus") if isinstance(options, dict) else None
        if isinstance(gpus, int | float) and gpus:
            suits_config = True
            if stage in layout.gpu_stages:
                whole = {"ray_actor_options": {"num_gpus": math.ceil(gpus)}}
                entry = merge_patch(merge_patch(entry, whole), layout.gpu_stages[stage])
        entries[stage] = entry
    if not suits_config:
        raise ConfigError("the layout is for GPUs, and the config gives no stage `num_gpus`")
    others = [entry for name, entry in listed.items() if name not in entries]
    return application | {"deployments": [*entries.values(), *others]}
