import json

import numpy as np
import torch
from transformers import (
    Qwen2VLImageProcessorPil,
    Qwen3OmniMoeConfig,
    Qwen3OmniMoeForConditionalGeneration,
    WhisperFeatureExtractor,
)
from transformers.models.qwen3_omni_moe.processing_qwen3_omni_moe import (
    _get_feat_extract_output_lengths,
)

from omni_ray.models.qwen3_omni.talker import FRAMES_PER_TOKEN, SPARE_FRAMES
from tests.tiny.common import VOCABULARY, printable, randomise, write_tokenizer
from tests.tiny.qwen3_asr import AUDIO

TEMPLATE = """\
{%- for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}
{%- if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}
{%- if part.type == 'text' %}{{ part.text }}
{%- elif part.type == 'audio' %}<|audio_start|><|audio_pad|><|audio_end|>
{%- else %}<|vision_start|><|{{ part.type }}_pad|><|vision_end|>{% endif %}
{%- endfor %}{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}{{ '<|im_start|>assistant\\n' }}"""
PICTURES = {
    "patch_size": 16,
    "merge_size": 2,
    "temporal_patch_size": 2,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "min_pixels": 3136,
    "max_pixels": 1280 * 32 * 32,
}
LAYERS = {
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
}
ROPE = {
    "rope_type": "default",
    "rope_theta": 100.0,
    "mrope_section": [6, 5, 5],
    "mrope_interleaved": True,
}
EXPERTS = LAYERS | {
    "moe_intermediate_size": 32,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "norm_topk_prob": True,
    "tie_word_embeddings": False,
    "rope_parameters": ROPE,
    "max_position_embeddings": 4096,
}
CODES, BOOKS = 64, 4


def settings(id):
    media = {f"{kind}_token_id": id(f"<|{kind}_pad|>") for kind in ("audio", "image", "video")}
    for name in ("audio_start", "audio_end", "vision_start", "vision_end"):
        media[f"{name}_token_id"] = id(f"<|{name}|>")
    media["position_id_per_seconds"] = 13
    vision = {
        "depth": 3,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_heads": 2,
        "out_hidden_size": 64,
        "num_position_embeddings": 16,
        "image_size": 64,
        "apply_vit_abs_pos_embed": True,
        "deepstack_visual_indexes": [0, 1],
    }
    controls = {
        "pad": 100,
        "bos": 101,
        "eos_token": 102,
        "nothink": 107,
        "think_bos": 108,
        "think_eos": 109,
    }
    return {
        "thinker_config": media
        | {
            "audio_config": dict(AUDIO),
            "vision_config": vision,
            "text_config": EXPERTS
            | {"vocab_size": VOCABULARY, "hidden_size": 64, "num_hidden_layers": 4},
        },
        "talker_config": media
        | {f"codec_{name}_id": CODES + n for name, n in controls.items()}
        | {
            "text_config": EXPERTS
            | {
                "vocab_size": CODES + 1024,
                "hidden_size": 48,
                "num_hidden_layers": 2,
                "shared_expert_intermediate_size": 32,
            },
            "code_predictor_config": LAYERS
            | {
                "vocab_size": CODES,
                "hidden_size": 48,
                "num_hidden_layers": 2,
                "num_code_groups": BOOKS,
            },
            "num_code_groups": BOOKS,
            "thinker_hidden_size": 64,
            "accept_hidden_layer": 3,
            "spatial_merge_size": 2,
            "speaker_id": {"chelsie": CODES + 253, "ethan": CODES + 254, "aiden": CODES + 255},
        },
        "code2wav_config": {
            "codebook_size": CODES,
            "num_quantizers": BOOKS,
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "num_hidden_layers": 2,
            "sliding_window": 12,
            "decoder_dim": 64,
        },
        **{f"{name}_token_id": id(f"<|{name}|>") for name in ("im_start", "im_end")},
        **{f"{name}_token_id": id(name) for name in ("system", "user", "assistant")},
        "tts_pad_token_id": id("<tts_pad>"),
        "tts_bos_token_id": id("<tts_text_bos>"),
        "tts_eos_token_id": id("<tts_text_eod>"),
    }


class TinyOmni:
    """A checkpoint in shards, with transformers' own answers."""

    def __init__(self, folder, stops=False):
        self.folder = folder
        self.tokenizer = write_tokenizer(folder, {32: "<|audio_pad|>"})
        self.id = self.tokenizer.convert_tokens_to_ids
        config = Qwen3OmniMoeConfig(**settings(self.id))
        model = self.model = randomise(Qwen3OmniMoeForConditionalGeneration(config))
        with torch.no_grad():
            model.thinker.lm_head.weight *= printable(self.tokenizer)[:, None]
            for layer in (*model.thinker.model.layers, *model.talker.model.layers):
                layer.self_attn.q_norm.weight *= 3  # sharp attention makes positions matter
                layer.self_attn.o_proj.weight *= 2
            end = model.talker.codec_head.weight[config.talker_config.codec_eos_token_id]
            end *= 1.5 if stops else 0
            if stops:  # wherever it would have written a 9
                model.thinker.lm_head.weight[self.id("<|im_end|>")] = (
                    1.01 * model.thinker.lm_head.weight[self.id("9")]
                )
            for name, parameter in model.code2wav.decoder.named_parameters():
                parameter *= 0.3 if "conv2" in name or name.startswith("6.") else 1
        model.save_pretrained(folder, max_shard_size="500KB")
        # transformers' talker looks for this when a prompt has both audio and pictures.
        model.talker.config.audio_config = config.thinker_config.audio_config
        (folder / "chat_template.json").write_text(json.dumps({"chat_template": TEMPLATE}))
        kinds = {
            "processor_class": "Qwen3OmniMoeProcessor",
            "image_processor_type": "Qwen2VLImageProcessor",
            "feature_extractor_type": "WhisperFeatureExtractor",
            "feature_size": 128,
        }
        (folder / "preprocessor_config.json").write_text(json.dumps(PICTURES | kinds))

    def inputs(self, messages):
        """As the full processor gives them, which needs torchvision. A part holds its `data`."""
        text = self.tokenizer.apply_chat_template(messages, chat_template=TEMPLATE, tokenize=False)
        parts = [p for m in messages if isinstance(m["content"], list) for p in m["content"]]
        inputs = {}
        if clips := [p["data"] for p in parts if p["type"] == "audio"]:
            options = {"padding": True, "truncation": False, "return_attention_mask": True}
            # One at a time: padded together, a clip's last frame would depend on its neighbours.
            heard = [
                WhisperFeatureExtractor(128)(c, sampling_rate=16_000, **options) for c in clips
            ]
            for ours, theirs in {
                "input_features": "input_features",
                "feature_attention_mask": "attention_mask",
            }.items():
                rows = [torch.tensor(h[theirs][0]).transpose(0, -1) for h in heard]
                inputs[ours] = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).transpose(
                    1, -1
                )
            text = repeat(
                text,
                "audio",
                _get_feat_extract_output_lengths(inputs["feature_attention_mask"].sum(1)),
            )
        see = Qwen2VLImageProcessorPil(**PICTURES)
        if images := [p["data"] for p in parts if p["type"] == "image"]:
            inputs |= see(images, return_tensors="pt")
            text = repeat(text, "image", inputs["image_grid_thw"].prod(1) // 4)
        if videos := [p["data"] for p in parts if p["type"] == "video"]:
            pixels, grids = [], []
            for frames in videos:  # an image's patch is its frame twice; a video's is two frames
                seen = see(list(frames), do_resize=False, return_tensors="pt")
                single = seen.pixel_values.reshape(len(frames) // 2, 2, -1, 3, 2, 256)[..., 0, :]
                pixels.append(single.permute(0, 2, 3, 1, 4).reshape(-1, 1536))
                grids.append([len(frames) // 2, *seen.image_grid_thw[0, 1:]])
            inputs["pixel_values_videos"], inputs["video_grid_thw"] = (
                torch.cat(pixels),
                torch.tensor(grids),
            )
            inputs["video_second_per_grid"] = torch.ones(len(videos))
            text = repeat(text, "video", inputs["video_grid_thw"].prod(1) // 4)
        return {**self.tokenizer(text, return_tensors="pt"), **inputs}

    def answer(self, inputs, tokens, speaker="ethan"):
        """Text, codes, and their audio decoded whole."""
        found = []
        hook = self.model.code2wav.register_forward_pre_hook(
            lambda _, given: found.append(given[0])
        )
        with hook:
            output, _ = self.model.generate(
                **inputs,
                speaker=speaker,
                thinker_max_new_tokens=tokens,
                thinker_do_sample=False,
                thinker_eos_token_id=self.id("<|im_end|>"),
                talker_do_sample=False,
                talker_max_new_tokens=FRAMES_PER_TOKEN * (tokens - 1) + SPARE_FRAMES + 1,
            )
        (codes,) = found
        text = self.tokenizer.decode(
            output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True
        )
        return text, codes[0].T.numpy(), self.whole(codes[0].T.numpy())

    @torch.no_grad()
    def whole(self, codes):
        return self.model.code2wav(torch.tensor(np.array(codes).T[None]))[0, 0].numpy()


def repeat(text, kind, counts):
    first, *rest = text.split(pad := f"<|{kind}_pad|>")
    return first + "".join(pad * int(n) + after for n, after in zip(counts, rest, strict=True))
