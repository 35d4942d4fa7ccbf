"""Loads AudioSeal's networks safely. Its own loader would run any code in their files."""

import os
from pathlib import Path
from typing import Any

import torch

from omni_ray.errors import ConfigError
from omni_ray.runtime.device import Placement
from omni_ray.watermark import AudioSealPart
from omni_ray.weights.modules import skeleton
from omni_ray.weights.pickles import fold_weight_norms, load_tensors, read_pickle


class _PickleStub:
    """Stands in for each class that a file names. They hold only its training settings."""

    def __init__(self, *_: object) -> None:
        self.state: Any = {}

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _network(part: AudioSealPart) -> Any:
    """Build a network with random weights, from the package's own model card."""
    os.environ.setdefault("NO_TORCH_COMPILE", "1")  # or it compiles in the middle of a request
    from audioseal import builder, loader
    from omegaconf import OmegaConf

    is_generator = part == "generator"
    name = "wm" if is_generator else part
    card: Any = loader.load_local_model_config(f"audioseal_{name}_streaming")
    kind: Any = builder.AudioSealWMConfig if is_generator else builder.AudioSealDetectorConfig
    settings: Any = OmegaConf.to_container(card)
    config = loader.AudioSeal.parse_config(settings, kind)
    return builder.create_generator(config) if is_generator else builder.create_detector(config)


def load(part: AudioSealPart, path: Path, place: Placement) -> Any:
    """Load the generator or the detector strictly."""
    try:
        unsafe = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except Exception:  # `read_pickle` says what is wrong with it
        unsafe = []
    with torch.serialization.safe_globals([(_stub(name), name) for name in unsafe]):
        content = read_pickle(path)
    if _plain(_plain(content.get("xp.cfg", {}), "_content").get("normalizer"), "_val"):
        raise ConfigError(f"{path.name} wants AudioSeal's normalizer, which cannot stream")
    content = content.get("best_state", content)
    # The package has wrapped its convolutions since the files were published.
    empty = skeleton(lambda: _network(part))
    names = {_unwrapped(name): name for name in empty.state_dict()}
    stored = fold_weight_norms(content.get("model", content))
    tensors = {names.get(_unwrapped(name), name): tensor for name, tensor in stored.items()}
    return load_tensors(lambda: empty, tensors, path.name, place)


def _unwrapped(name: str) -> str:
    return name.replace(".inner_conv.", ".")


def _stub(name: str) -> Any:
    """A harmless stub for a pickled global. torch fills only a real dict with items."""
    return (lambda *_: {}) if name.endswith("dict") else type("Inert", (_PickleStub,), {})


def _plain(setting: Any, field: str) -> Any:
    """The value that a stubbed OmegaConf node held."""
    return setting.state.get(field, {}) if isinstance(setting, _PickleStub) else setting
