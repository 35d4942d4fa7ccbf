"""The general engine: any causal model that transformers has, with a cache a request."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import EngineOptions
from omni_ray.engines.weights import missing_tensors
from omni_ray.payload import Array
from omni_ray.stages import Runtime


class Int8Linear(torch.nn.Module):
    """Each row of the input has its own scale, so no request changes another's result."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.weight, scale = self._quantise(linear.weight.detach())
        self.scale = scale.T
        self.bias = linear.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.reshape(-1, x.shape[-1])
        coarse, scale = self._quantise(rows)
        # A few huge activations would leave the others no bits, so the remainder goes in too.
        fine, fine_scale = self._quantise(rows - coarse * scale)
        first, second = torch._int_mm(torch.cat([coarse, fine]), self.weight.T).chunk(2)
        y = (first * scale + second * fine_scale) * self.scale
        return (y if self.bias is None else y + self.bias).reshape(*x.shape[:-1], -1)

    @staticmethod
    def _quantise(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scale = x.abs().amax(dim=1, keepdim=True).clamp_min(1e-12) / 127
        return (x / scale).round().to(torch.int8), scale


class TorchRunner:
    def __init__(self, checkpoint: Checkpoint, options: EngineOptions, runtime: Runtime) -> None:
        torch.set_num_threads(runtime.threads)
        folder = checkpoint.gather(["model.safetensors.index.json", *checkpoint.safetensors()])
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
        model, report = loaded
        if report["missing_keys"]:
            raise missing_tensors(checkpoint.name, report["missing_keys"])
        if options.precision == "int8":
            for parent in list(model.modules()):
                for name, child in parent.named_children():
                    if type(child) is torch.nn.Linear:
                        setattr(parent, name, Int8Linear(child))
        config = model.config.get_text_config()
        positions = getattr(config, "max_position_embeddings", options.context)  # recurrent: none
        self.context: int = min(options.context, positions)
        self.vocabulary: int = config.vocab_size
        self._model = model.eval()
        self._caches: dict[Hashable, Any] = {}

    @torch.inference_mode()
    def prefill(self, key: Hashable, tokens: Sequence[int]) -> Array:
        result = self._model(
            input_ids=torch.tensor([tokens]),
            past_key_values=self._caches.get(key),
            use_cache=True,
            logits_to_keep=1,
        )
        self._caches[key] = result.past_key_values
        logits: Array = result.logits[0, -1].numpy()
        return logits

    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Array]:
        return [self.prefill(key, [token]) for key, token in tokens.items()]

    def release(self, key: Hashable) -> None:
        self._caches.pop(key, None)
