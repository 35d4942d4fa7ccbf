"""The code predictor, which completes a frame from its first code. All its steps are one graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from omni_ray.engines.torch import tuning
from omni_ray.engines.torch.attention import ATTENTION
from omni_ray.engines.torch.sampling import exponentials, sample_on_device
from omni_ray.runtime.device import Placement
from omni_ray.runtime.graphs import GraphedStep, Outputs, bucket, buckets

TOP_K, PREDICTOR_TOP_P = 50, 0.8


class CodePredictor:
    """Its KV cache lasts for one frame, so that is scratch memory, and needs no pool."""

    def __init__(self, talker: Any, greedy: bool, place: Placement, graphed_batch: int) -> None:
        """Batches of up to `graphed_batch` are captured."""
        self._model, self._heads = talker.code_predictor.model, talker.code_predictor.lm_head
        self._tables = [talker.model.codec_embedding, *self._model.codec_embedding]
        self._greedy, self._place, self._pads = greedy, place, graphed_batch > 0
        self._model.set_attn_implementation(ATTENTION)
        if place.on_gpu:
            tuning.fuse_norms(self._model)
        self._graphed = GraphedStep(self._predict, place.device)
        for size in buckets(graphed_batch) if graphed_batch else ():
            zeros, width = place.tensor([0] * size), self._model.config.hidden_size
            self._graphed.capture(
                place.tensor([[0.0] * width] * size).to(place.dtype), zeros, zeros
            )

    def __call__(self, hidden: Tensor, first_codes: Tensor, keys: Sequence[int]) -> Tensor:
        """`[batch, codebooks]`, from the talker's hidden states. `keys` are each frame's noise."""
        padding = bucket(len(keys)) - len(keys) if self._pads else 0
        (frames,) = self._graphed(
            pad(hidden, (0, 0, 0, padding)),
            pad(first_codes, (0, padding)),
            self._place.tensor([*keys, *[0] * padding]),
        )
        return frames[: len(keys)]

    def _predict(self, hidden: Tensor, first_codes: Tensor, keys: Tensor) -> Outputs:
        config, steps = self._model.config, len(self._heads)
        noise = exponentials(keys, steps * config.vocab_size).float().unflatten(1, (steps, -1))
        shape = len(keys), config.num_key_value_heads, steps + 1, config.head_dim
        cache = hidden.new_empty(config.num_hidden_layers, 2, *shape)
        positions = torch.arange(steps + 1, device=hidden.device)[None]
        codes, start, end = [first_codes], 0, 0

        def attend(layer: int, query: Tensor, new_kv: Tensor, scale: float, _: Any) -> Tensor:
            cache[layer, ..., start:end, :] = new_kv
            keys, values = cache[layer, ..., :end, :]
            return scaled_dot_product_attention(
                query, keys, values, is_causal=start == 0, scale=scale, enable_gqa=True
            )

        for step, head in enumerate(self._heads):
            rows = self._tables[step](codes[-1])[:, None]
            if step == 0:
                rows = torch.cat([hidden[:, None], rows], dim=1)
            start, end = end, end + rows.shape[1]
            states = self._model(
                inputs_embeds=rows,
                position_ids=positions[:, start:end],
                use_cache=False,
                attend=attend,
            ).last_hidden_state
            logits = head(states[:, -1]).float()
            if self._greedy:
                codes.append(logits.argmax(dim=1))
            else:
                codes.append(sample_on_device(logits, noise[:, step], TOP_K, PREDICTOR_TOP_P))
        return (torch.stack(codes, dim=1),)
