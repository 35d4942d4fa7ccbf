from types import SimpleNamespace

import numpy as np
import torch
from transformers import (
    Qwen2VLImageProcessorPil,
    Qwen3OmniMoeForConditionalGeneration,
    WhisperFeatureExtractor,
)
from transformers.models.qwen3_omni_moe.processing_qwen3_omni_moe import (
    Qwen3OmniMoeProcessor,
    _get_feat_extract_output_lengths,
)

from benchmarks.gpu_check.checkpoints.qwen3_omni import PICTURES, TEMPLATE, TINY, write_configs
from omni_ray.models.qwen3_omni.talker import FRAMES_PER_TOKEN, SPARE_FRAMES
from tests.tiny.common import printable, randomise

CODES, BOOKS = (TINY["code2wav_config"][size] for size in ("codebook_size", "num_quantizers"))
# What the processor reads of itself as it expands a prompt's placeholders.
PROCESSOR = SimpleNamespace(
    image_processor=SimpleNamespace(merge_size=2),
    video_processor=SimpleNamespace(merge_size=2),
    **{f"{kind}_token": f"<|{kind}_pad|>" for kind in ("audio", "image", "video")},
    **{f"{kind}_bos_token": f"<|{kind}_start|>" for kind in ("audio", "vision")},
    **{f"{kind}_eos_token": f"<|{kind}_end|>" for kind in ("audio", "vision")},
)


class TinyOmni:
    """A checkpoint in shards, with transformers' own answers."""

    def __init__(self, folder, stops=False):
        self.folder = folder
        self.tokenizer, config = write_configs(folder, "tiny")
        self.id = self.tokenizer.convert_tokens_to_ids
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

    def inputs(self, messages):
        """As the full processor gives them, which needs torchvision.

        A part holds its `data`. A video may also have `fps`, and `sound` for `use_audio_in_video`.
        """
        text = self.tokenizer.apply_chat_template(messages, chat_template=TEMPLATE, tokenize=False)
        parts = [p for m in messages if isinstance(m["content"], list) for p in m["content"]]
        inputs, audio_rows = {}, []
        sounds = (p["data"] if p["type"] == "audio" else p.get("sound") for p in parts)
        if clips := [clip for clip in sounds if clip is not None]:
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
            audio_rows = _get_feat_extract_output_lengths(inputs["feature_attention_mask"].sum(1))
        see = Qwen2VLImageProcessorPil(**PICTURES)
        if images := [p["data"] for p in parts if p["type"] == "image"]:
            inputs |= see(images, return_tensors="pt")
        steps = [2 / p.get("fps", 2) for p in parts if p["type"] == "video"]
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
            inputs["video_second_per_grid"] = torch.tensor(steps)
        (text,) = Qwen3OmniMoeProcessor.replace_multimodal_special_tokens(
            PROCESSOR,
            [text],
            map(int, audio_rows),
            iter(inputs.get("image_grid_thw", ())),
            map(np.asarray, inputs.get("video_grid_thw", ())),
            iter(steps),
            use_audio_in_video=any("sound" in p for p in parts),
            position_id_per_seconds=13.0,
            seconds_per_chunk=2.0,
        )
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
