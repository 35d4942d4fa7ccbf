"""Released names that have no successor, and that need vLLM. See `moved.toml`."""

from typing import Any

from vllm.v1.core.sched.scheduler import Scheduler


class NoDrafts(Scheduler):
    """A vLLM scheduler that drops the drafts of speculative decoding."""

    def update_draft_token_ids(self, draft_token_ids: Any) -> None:
        pass
