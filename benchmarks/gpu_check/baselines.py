"""Plain transformers on the same weights: one `generate()` over a batch, with no streaming."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.gpu_check.families import Request
from benchmarks.gpu_check.loads import PROMPT_TOKENS, RATE, Reply, sound
from omni_ray.checkpoint import Checkpoint
from omni_ray.media.mel import log_mel
from omni_ray.models.common.audio_tower import rows_for
from omni_ray.runtime.device import Placement
from omni_ray.weights.modules import load_module

TRANSCRIPT_TOKENS = 64
SPEECH_TOKENS, SPEECH_FRAMES = 4, 13  # a tenth of our reply: a frame takes it over 100 ms


class Baseline:
    """A model of transformers, under the name of its class."""

    kind: str
    batches = True

    def __init__(self, checkpoint: Checkpoint, request: Request, place: Placement) -> None:
        self.config: Any = transformers.AutoConfig.from_pretrained(checkpoint.name)
        build: Callable[[Any], Any] = getattr(transformers, self.kind)
        self.model = load_module(lambda: build(self.config), checkpoint, {}, place)
        self.request, self.place = request, place

    @torch.inference_mode()
    def run(self, streams: int, warm_up: bool = False) -> list[Reply]:
        tokens = self.request.tokens or min(TRANSCRIPT_TOKENS, int(4 * self.request.seconds))
        began = time.monotonic()
        reply = self.generate(streams, 2 if warm_up else tokens)
        reply.end = time.monotonic() - began
        reply.first_audio = reply.end
        return [reply] * streams

    def generate(self, streams: int, tokens: int) -> Reply:
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        self.model.generate(**self.inputs(streams), **lengths, do_sample=False).cpu()
        return Reply(tokens=tokens)

    def inputs(self, streams: int) -> dict[str, Any]:
        return self.prompt([1] * PROMPT_TOKENS, streams)

    def prompt(self, tokens: list[int], streams: int) -> dict[str, Any]:
        ids = self.place.tensor([tokens] * streams)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    def mels(self, streams: int, seconds: float) -> torch.Tensor:
        """As our encoders do, it computes each clip's features while the clock runs."""
        audio = sound(int(self.request.seconds * RATE))
        mels = [log_mel(audio, 128, int(seconds * RATE)) for _ in range(streams)]
        return self.place.floats(np.stack(mels))


class _Llm(Baseline):
    kind = "Qwen3ForCausalLM"


class _Whisper(Baseline):
    kind = "WhisperForConditionalGeneration"

    def inputs(self, streams: int) -> dict[str, Any]:
        return {"input_features": self.mels(streams, 30)}


class _Asr(Baseline):
    kind = "Qwen3ASRForConditionalGeneration"

    def inputs(self, streams: int) -> dict[str, Any]:
        mels = self.mels(streams, self.request.seconds)
        audio = [self.config.audio_token_id] * rows_for(mels.shape[2])
        features = {
            "input_features": mels,
            "input_features_mask": torch.ones_like(mels[:, 0]).int(),
        }
        return self.prompt([*[1] * 10, *audio, *[1] * 10], streams) | features


class _Omni(Baseline):
    kind = "Qwen3OmniMoeForConditionalGeneration"
    batches = False  # it speaks for one request at a time

    def generate(self, streams: int, tokens: int) -> Reply:
        config, mels = self.config, self.mels(1, self.request.seconds)
        thinker, start = config.thinker_config, config.im_start_token_id
        audio = [thinker.audio_token_id] * rows_for(mels.shape[2])
        user = [start, config.user_token_id, 1, thinker.audio_start_token_id, *audio, 1, 1]
        _, speech = self.model.generate(
            **self.prompt([*user, start, config.assistant_token_id, 1], 1),
            input_features=mels,
            feature_attention_mask=torch.ones_like(mels[:, 0]).long(),
            thinker_max_new_tokens=min(tokens, SPEECH_TOKENS),
            talker_max_new_tokens=min(tokens, SPEECH_FRAMES) + 1,
        )
        return Reply(spoken=speech.cpu().numel() / 24_000)


BASELINES: dict[str, type[Baseline]] = {
    "whisper": _Whisper,
    "qwen3-asr": _Asr,
    "llm": _Llm,
    "qwen3-omni": _Omni,
}
