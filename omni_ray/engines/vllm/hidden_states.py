"""A vLLM connector that writes the hidden states of a prompt's media to a file, if it asks.

The model passes one layer's states to `capture` in each step. After a step that prefills media,
they are copied to a store on the host, which has a row for each slot of the KV cache. So a prefix
that vLLM finds in its cache has its states too. This runs inside vLLM's processes.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.distributed.kv_transfer import get_kv_transfer_group, has_kv_transfer_group
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
    SupportsHMA,
)
from vllm.forward_context import get_forward_context

STATE_LAYER = "omni_ray_state_layer"  # in `additional_config`, which keys vLLM's compile cache
STATES_PATH = "states_path"  # in a request's `kv_transfer_params`


def capture(states: torch.Tensor) -> None:
    """Copy a step's states to a fixed buffer. A CUDA graph replays this with the model."""
    if has_kv_transfer_group():  # not yet, while vLLM profiles
        get_kv_transfer_group().capture(states)


@dataclass
class _StatesStep(KVConnectorMetadata):
    has_media: bool = False
    saves: dict[str, list[int]] = field(default_factory=dict)  # the slots to write to each path


class StatesConnector(KVConnectorBase_V1, SupportsHMA):
    """Saves a request's states in the step that ends its prefill, so before its first token."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        (group,) = kv_cache_config.kv_cache_groups
        self._block_size: int = group.kv_cache_spec.block_size
        self._prefilling: dict[str, Any] = {}  # the requests with media, by id
        self._buffer: torch.Tensor | None = None

    @property
    def requires_kv_delivery(self) -> bool:
        return False  # a finished request's blocks are not read

    # In the scheduler

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        """Called when a request starts to run, and again if it resumes after preemption."""
        if request.mm_features:
            self._prefilling[request.request_id] = request

    def build_connector_meta(self, scheduler_output: Any) -> _StatesStep:
        step = _StatesStep()
        for key, request in list(self._prefilling.items()):
            if count := scheduler_output.num_scheduled_tokens.get(key):
                step.has_media = True
                if request.num_computed_tokens + count >= request.num_prompt_tokens:
                    del self._prefilling[key]
                    if path := (request.kv_transfer_params or {}).pop(STATES_PATH, None):
                        step.saves[path] = self._media_slots(request)
        return step

    def _media_slots(self, request: Any) -> list[int]:
        (blocks,), size = self._kv_cache_manager.get_block_ids(request.request_id), self._block_size
        spans = [feature.mm_position for feature in request.mm_features]
        positions = sorted(span.offset + n for span in spans for n in range(span.length))
        return [blocks[position // size] * size + position % size for position in positions]

    def request_finished_all_groups(self, request: Any, block_ids: Any) -> tuple[bool, None]:
        self._prefilling.pop(request.request_id, None)
        return False, None

    request_finished = request_finished_all_groups

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int, bool]:
        return 0, False

    # In each worker. Under tensor parallelism all have the same states, and the first keeps them.

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        if get_tensor_model_parallel_rank() == 0:
            model, device = self._vllm_config.model_config, next(iter(kv_caches.values())).device
            tokens = self._vllm_config.scheduler_config.max_num_batched_tokens
            slots = self._kv_cache_config.num_blocks * self._block_size
            width, dtype = model.get_hidden_size(), model.dtype
            self._buffer = torch.empty(tokens, width, dtype=dtype, device=device)
            self._store = torch.empty(slots, width, dtype=dtype, device="cpu")  # paged in by use

    def capture(self, states: torch.Tensor) -> None:
        if self._buffer is not None:  # rows past its end can only be padding
            self._buffer[: len(states)].copy_(states[: len(self._buffer)])

    def wait_for_save(self) -> None:
        """Called after each forward pass, outside any CUDA graph."""
        step = self._get_connector_metadata()
        if self._buffer is None or not step.has_media:
            return
        slots = next(iter(get_forward_context().slot_mapping.values())).cpu()
        slots = slots[slots >= 0]  # padding comes last, as -1
        self._store[slots] = self._buffer[: len(slots)].cpu()
        for path, wanted in step.saves.items():
            np.save(path, self._store[wanted].float().numpy())

    # Nothing is loaded, and no layer's keys or values are saved.

    def _nothing(self, *args: Any, **options: Any) -> None:
        pass

    start_load_kv = wait_for_layer_load = save_kv_layer = _nothing
