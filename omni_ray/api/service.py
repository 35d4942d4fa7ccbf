"""`Service`: the pipeline, config and stores that the routes of one gateway replica share."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from omni_ray.api.drain import Drain
from omni_ray.api.keys import KeyRing
from omni_ray.api.rate_limits import RateLimiter
from omni_ray.api.signing import Signer
from omni_ray.api.traces import Traces
from omni_ray.config import Args
from omni_ray.errors import InvalidRequest, UnknownModel
from omni_ray.media.smart_turn import SmartTurn
from omni_ray.pipeline import Pipeline
from omni_ray.runtime.metrics import Metrics, NoMetrics
from omni_ray.runtime.threads import default_threads
from omni_ray.stages import ModelSpec, Task
from omni_ray.voices.resolution import VoiceResolver
from omni_ray.voices.store import VoiceStore

# What clients written for OpenAI, Anthropic or speaches send. Unless served, each is the default.
COMMON_MODEL = re.compile(
    r"whisper-1|tts-1(-.+)?|(chat)?gpt-.+|o\d(-.+)?|claude-.+|default|"
    r"|[\w-]+/faster-(distil-)?whisper-.+|speaches-ai/.+"
)


def _media_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(default_threads(), thread_name_prefix="media")


@dataclass(frozen=True)
class Service:
    pipeline: Pipeline
    args: Args
    signer: Signer
    api_keys: Sequence[str] = field(default=(), repr=False)
    metrics: Metrics = field(default_factory=NoMetrics)
    # Decoding has its own threads, so that a long file never delays a reply's encoding.
    media_pool: ThreadPoolExecutor = field(default_factory=_media_pool)
    count_gateways: Callable[[], int] = lambda: 1  # that share the stages; it may block
    keys_file: Path | None = None
    traces: Traces = field(default_factory=Traces)
    rates: RateLimiter = field(default_factory=RateLimiter)
    drain: Drain = field(default_factory=Drain)

    @cached_property
    def keys(self) -> KeyRing:
        return KeyRing(self.api_keys, self.keys_file)

    @cached_property
    def voices(self) -> VoiceStore:
        return VoiceStore(self.args.voice_store, self.args.limits.store_seconds)

    @cached_property
    def voice_resolver(self) -> VoiceResolver:
        return VoiceResolver(self.pipeline, self.voices, self.media_pool)

    @cached_property
    def smart_turn(self) -> SmartTurn | None:
        return SmartTurn(self.args.turn_detector) if self.args.turn_detector else None

    def model(self, task: Task, name: str) -> ModelSpec:
        """The model for a task that a request's `model` field stands for."""
        default = self.pipeline.spec(task)
        if chosen := self.chosen(task, name):
            return chosen
        if not COMMON_MODEL.fullmatch(name.strip()):
            other = self.named(name)
            able = " or ".join(f"'{spec.name}'" for spec in self.pipeline.models(task))
            raise InvalidRequest(f"'{other.name}' cannot {task}; use {able}", "model")
        return default

    def chosen(self, task: Task, name: str) -> ModelSpec | None:
        """The model for a task that has this very name or alias, if any."""
        return next((spec for spec in self.pipeline.models(task) if name in spec.names), None)

    def named(self, name: str) -> ModelSpec:
        """The served model that has this name or alias."""
        for spec in self.pipeline.specs:
            if name in spec.names:
                return spec
        served = ", ".join(spec.name for spec in self.pipeline.specs)
        raise UnknownModel(f"there is no model '{name}'; this server has {served}", "model")
