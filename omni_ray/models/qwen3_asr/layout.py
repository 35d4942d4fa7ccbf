"""Reads a Qwen3-ASR checkpoint in either layout: its makers', or transformers'."""

from dataclasses import dataclass
from typing import Any

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import ConfigError

_NAMED = (
    "ar Arabic,cs Czech,da Danish,de German,el Greek,en English,es Spanish,fa Persian,"
    "fi Finnish,fil Filipino,fr French,hi Hindi,hu Hungarian,id Indonesian,it Italian,"
    "ja Japanese,ko Korean,mk Macedonian,ms Malay,nl Dutch,pl Polish,pt Portuguese,"
    "ro Romanian,ru Russian,sv Swedish,th Thai,tr Turkish,vi Vietnamese,yue Cantonese,zh Chinese"
)
LANGUAGES = dict(entry.split() for entry in _NAMED.split(","))

# Our tensor prefixes, and each layout's.
MAKERS = {
    "tower.": "thinker.audio_tower.",
    "first.": "thinker.audio_tower.proj1.",
    "second.": "thinker.audio_tower.proj2.",
    "model.": "thinker.model.",
    "lm_head.": "thinker.lm_head.",
}
TRANSFORMERS = {
    "tower.": "model.audio_tower.",
    "first.": "model.multi_modal_projector.linear_1.",
    "second.": "model.multi_modal_projector.linear_2.",
    "model.": "model.language_model.",
}


@dataclass(frozen=True)
class AsrLayout:
    audio: dict[str, Any]
    text: dict[str, Any]
    names: dict[str, str]  # tensor prefixes

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "AsrLayout":
        whole = checkpoint.json("config.json")
        config = whole.get("thinker_config") or whole
        if not (config.get("audio_config") and config.get("text_config")):
            # transformers would fill in default sizes, and then find no tensor that fits.
            problem = "lacks audio_config or text_config"
            raise ConfigError(f"config.json of '{checkpoint.name}' {problem}")
        text: dict[str, Any] = {**config["text_config"], "model_type": "qwen3"}
        # With audio alone, the makers' three position axes are equal: ordinary rotary positions.
        rope = text.pop("rope_parameters", None) or {}
        theta = text.pop("rope_theta", None) or rope.get("rope_theta", 1e6)
        text.pop("rope_scaling", None)
        text["rope_parameters"] = {"rope_type": "default", "rope_theta": theta}
        if config is whole:
            text["tie_word_embeddings"] = whole.get("tie_word_embeddings", True)
        audio = {key: value for key, value in config["audio_config"].items() if key != "model_type"}
        return cls(audio, text, TRANSFORMERS if config is whole else MAKERS)
