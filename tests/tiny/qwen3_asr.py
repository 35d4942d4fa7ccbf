import json
import math
import re
import shutil

import torch
from safetensors.torch import load_file, save_file
from transformers import (
    Qwen3ASRFeatureExtractor,
    Qwen3ASRForConditionalGeneration,
    Qwen3ASRProcessor,
)

from benchmarks.gpu_check.checkpoints.qwen3_asr import TINY_AUDIO, TINY_TEXT, write_configs
from omni_ray.models.common.transcriber import SPARE_TOKENS, TOKENS_PER_SECOND
from omni_ray.text.loops import cut_loop
from tests.tiny.common import printable, randomise

MAKERS_NAMES = [
    (r"model\.multi_modal_projector\.linear_", "thinker.audio_tower.proj"),
    (r"model\.audio_tower", "thinker.audio_tower"),
    (r"model\.language_model", "thinker.model"),
]


class TinyAsr:
    """One model, saved in both layouts, with transformers' own answers."""

    def __init__(self, root):
        self.folders = {
            name: root / f"model {n}" for n, name in enumerate(("transformers", "makers"))
        }
        native, makers = self.folders.values()
        native.mkdir()
        self.tokenizer, config = write_configs(native, "tiny")
        self.id = self.tokenizer.convert_tokens_to_ids
        self.ends = [self.id("<|endoftext|>"), self.id("<|im_end|>")]
        self.model = randomise(Qwen3ASRForConditionalGeneration(config))
        with torch.no_grad():  # with a tied head, large embeddings only ever predict themselves
            self.model.lm_head.weight *= 0.02 + 0.08 * printable(self.tokenizer)[:, None]
            for layer in self.model.model.language_model.layers:
                layer.self_attn.q_norm.weight *= 3
                layer.mlp.down_proj.weight *= 3
        self.processor = Qwen3ASRProcessor(Qwen3ASRFeatureExtractor(), self.tokenizer)
        self.model.save_pretrained(native)
        self._save_as_makers(native, makers)

    def _save_as_makers(self, native, folder):
        shutil.copytree(native, folder)
        tensors = {}
        for name, tensor in load_file(native / "model.safetensors").items():
            for pattern, prefix in MAKERS_NAMES:
                name = re.sub(f"^{pattern}", prefix, name)
            tensors[name] = tensor
        tensors["thinker.lm_head.weight"] = tensors["thinker.model.embed_tokens.weight"].clone()
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        rope = {"rope_type": "default", "mrope_section": [6, 5, 5], "mrope_interleaved": True}
        thinker = {
            "audio_config": TINY_AUDIO
            | {"model_type": "qwen3_asr_audio_encoder", "max_source_positions": 1500},
            "text_config": TINY_TEXT | {"rope_scaling": rope},
            "audio_token_id": self.id("<|audio_pad|>"),
        }
        config = {"model_type": "qwen3_asr", "architectures": ["Qwen3ASRForConditionalGeneration"]}
        (folder / "config.json").write_text(json.dumps(config | {"thinker_config": thinker}))

    def tokens(self, audio, limit, language=None, context=""):
        header = f"language {language}<asr_text>" if language else ""
        text = (
            f"<|im_start|>system\n{context}<|im_end|>\n"
            "<|im_start|>user\n<|audio_start|><|audio_pad|><|audio_end|><|im_end|>\n"
            f"<|im_start|>assistant\n{header}"
        )
        inputs = self.processor(text=text, audio=audio.copy())
        output = self.model.generate(**inputs, max_new_tokens=limit, do_sample=False)
        return [t for t in output[0, inputs.input_ids.shape[1] :].tolist() if t not in self.ends]


def generated(tiny, audio, **options):
    """What `generate` writes in a window's room, less a loop at its end, and whether it had one."""
    room = math.ceil(len(audio) / 16_000 * TOKENS_PER_SECOND) + SPARE_TOKENS
    tokens = tiny.tokens(audio, room, **options)
    kept = cut_loop(tokens) if len(tokens) == room else tokens
    return kept, len(kept) < len(tokens)


def expected_tokens(tiny, audio, **options):
    return generated(tiny, audio, **options)[0]
