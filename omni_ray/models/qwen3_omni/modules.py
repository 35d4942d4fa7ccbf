"""Each stage's part of the model, built from transformers' layers, and where it is on disk."""

from typing import Any

import torch
from transformers import Qwen3OmniMoeConfig
from transformers.models.qwen3_omni_moe import modeling_qwen3_omni_moe as omni

from omni_ray.checkpoint import Checkpoint
from omni_ray.models.qwen3_omni import speaks
from omni_ray.runtime.device import Placement
from omni_ray.stages import StageName
from omni_ray.weights.modules import load_module

PREFIXES: dict[StageName, str] = {
    "encoder": "thinker.",
    "thinker": "thinker.",
    "talker": "talker.",
    "vocoder": "code2wav.",
}


def read_config(checkpoint: Checkpoint) -> Any:
    config = checkpoint.json("config.json")
    return Qwen3OmniMoeConfig.from_dict(config | {"enable_audio_output": speaks(config)})


def build(stage: StageName, config: Any) -> torch.nn.Module:
    thinker = config.thinker_config
    match stage:
        case "encoder":
            audio = omni.Qwen3OmniMoeAudioEncoder(thinker.audio_config)
            visual = omni.Qwen3OmniMoeVisionEncoder(thinker.vision_config)
            return torch.nn.ModuleDict({"audio_tower": audio, "visual": visual})
        case "thinker":
            text = thinker.text_config
            head = torch.nn.Linear(text.hidden_size, text.vocab_size, bias=False)
            body = omni.Qwen3OmniMoeThinkerTextModel(text)
            return torch.nn.ModuleDict({"model": body, "lm_head": head})
        case "talker":
            return omni.Qwen3OmniMoeTalkerForConditionalGeneration(config.talker_config)
        case "vocoder":
            return omni.Qwen3OmniMoeCode2Wav(config.code2wav_config)


def load(stage: StageName, checkpoint: Checkpoint, config: Any, placement: Placement) -> Any:
    return load_module(lambda: build(stage, config), checkpoint, {"": PREFIXES[stage]}, placement)
