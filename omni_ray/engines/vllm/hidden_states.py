"""A vLLM connector that writes a prompt's hidden states to a file, if its request asks.

vLLM's `extract_hidden_states` keeps them in a cache of their own. Its example connector saves
them for every request, and only from a GPU. This runs inside vLLM's processes.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
    SupportsHMA,
)
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.kv_cache_interface import HiddenStateCacheSpec


class NoDrafts(Scheduler):
    """A vLLM scheduler that drops the dummy drafts of hidden-state extraction.

    Extraction poses as speculative decoding. Verifying its drafts doubles each step's tokens, and
    on a CPU gives a running request wrong tokens when several prompts join its batch.
    """

    def update_draft_token_ids(self, draft_token_ids: Any) -> None:
        pass


@dataclass
class _PendingSaves(KVConnectorMetadata):
    by_request: dict[str, tuple[str, list[int], int]] = field(default_factory=dict)


class StatesConnector(KVConnectorBase_V1, SupportsHMA):
    """Saves a finished request's hidden states to its `states_path`."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        groups = kv_cache_config.kv_cache_groups
        own = [n for n, g in enumerate(groups) if isinstance(g.kv_cache_spec, HiddenStateCacheSpec)]
        self._group = own[0] if own else 0
        self._saves = _PendingSaves()
        self._cache: Any = None

    @classmethod
    def get_required_kvcache_layout(cls, vllm_config: Any) -> str:
        return "LBNHC"

    # In the scheduler

    def request_finished_all_groups(self, request: Any, block_ids: Any) -> tuple[bool, None]:
        """True keeps the request's blocks until a worker has read them."""
        path = (request.kv_transfer_params or {}).get("states_path", "")
        if wanted := bool(path and request.num_output_tokens):
            blocks = list(block_ids[self._group])
            self._saves.by_request[request.request_id] = path, blocks, request.num_prompt_tokens
        return wanted, None

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, None]:
        return self.request_finished_all_groups(request, (block_ids,))

    def build_connector_meta(self, scheduler_output: Any) -> _PendingSaves:
        saves, self._saves = self._saves, _PendingSaves()
        return saves

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int, bool]:
        return 0, False

    # In each worker

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        (self._cache,) = (cache for name, cache in kv_caches.items() if "cache_only" in name)

    def bind_connector_metadata(self, connector_metadata: _PendingSaves) -> None:
        super().bind_connector_metadata(connector_metadata)
        self._saves.by_request |= connector_metadata.by_request

    def get_finished(self, finished_req_ids: set[str]) -> tuple[set[str], None]:
        saves, self._saves = self._saves.by_request, _PendingSaves()
        for path, blocks, count in saves.values() if get_tensor_model_parallel_rank() == 0 else ():
            # The cache is [blocks, layers, tokens of a block, width], and holds one layer.
            states = self._cache[blocks, 0].flatten(0, 1)[:count].float().cpu().numpy()
            np.save(partial := Path(path).with_suffix(".partial.npy"), states)
            partial.replace(path)
        return set(saves), None

    # Nothing is loaded, and the model itself fills the cache.

    def _nothing(self, *args: Any, **options: Any) -> None:
        pass

    start_load_kv = wait_for_layer_load = save_kv_layer = wait_for_save = _nothing
    update_state_after_alloc = _nothing
