"""The configs that ship: one for each model, and layouts that spread any of them over nodes."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from omni_ray.config import Args, Name, Settings, parse
from omni_ray.errors import ConfigError
from omni_ray.stages import STAGES, StageName

IMPORT_PATHS = ("deployments.app:build", "deployments.app.build")
_HERE = Path(__file__).parents[1]  # a wheel has the configs inside the package
FOLDER = _HERE / "configs" if (_HERE / "configs").is_dir() else _HERE.parent / "configs"
ROLE_STAGES = {"asr": STAGES[:2], "llm": STAGES[1:2], "tts": STAGES[2:], "omni": STAGES}
Tree = dict[str, Any]


class Layout(Settings):
    """Each part is merged into a config. Null takes a key out."""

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
    for layout in _chain(name, ()):
        config = merged(config, layout.serve)
        config["applications"] = [
            _application(app, layout) if app.get("import_path") in IMPORT_PATHS else app
            for app in config["applications"]
        ]
    return config


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Tree:
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            kept = base.get(key)
            result[key] = merged(kept if isinstance(kept, Mapping) else {}, value)
        else:
            result[key] = value
    return result


def _chain(name: str, seen: tuple[Path, ...]) -> list[Layout]:
    if (path := find_config(name, "layouts").resolve()) in seen:
        raise ConfigError(f"the layout {path.name} extends itself")
    layout = parse(Layout, load(path), path.name)
    if "applications" in layout.serve:
        raise ConfigError(f"{path.name}: `applications` are the config's; use `application`")
    if not layout.extends:
        return [layout]
    beside = path.parent / layout.extends
    return [*_chain(str(beside) if beside.is_file() else layout.extends, (*seen, path)), layout]


def _application(application: Tree, layout: Layout) -> Tree:
    listed = {entry["name"]: entry for entry in application.get("deployments") or ()}
    application = merged(application, layout.application)
    roles = parse(Args, application.get("args") or {}, "args").roles
    needed = {stage for role in roles for stage in ROLE_STAGES[role]}.union(listed)
    entries = {"gateway": merged(listed.get("gateway", {"name": "gateway"}), layout.gateway)}
    placed = not layout.gpu_stages
    for stage in (stage for stage in STAGES if stage in needed):
        entry = merged(listed.get(stage, {"name": stage}), layout.stages.get(stage, {}))
        options = entry.get("ray_actor_options")
        gpus = options.get("num_gpus") if isinstance(options, dict) else None
        if isinstance(gpus, int | float) and gpus:
            placed = True
            if stage in layout.gpu_stages:
                whole = {"ray_actor_options": {"num_gpus": math.ceil(gpus)}}
                entry = merged(merged(entry, whole), layout.gpu_stages[stage])
        entries[stage] = entry
    if not placed:
        raise ConfigError("the layout is for GPUs, and the config gives no stage `num_gpus`")
    others = [entry for name, entry in listed.items() if name not in entries]
    return application | {"deployments": [*entries.values(), *others]}
