"""The metrics that we report. The Ray layer exports them."""

from dataclasses import dataclass
from typing import Literal, Protocol

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


@dataclass(frozen=True)
class Metric:
    name: str
    kind: Literal["histogram", "counter", "gauge"]
    description: str
    labels: tuple[str, ...]
    buckets: tuple[float, ...] = SECONDS


QUEUE_TIME = Metric(
    "omni_stage_queue_seconds", "histogram", "Time that work waited for a model.", ("stage",)
)
COMPUTE_TIME = Metric(
    "omni_stage_compute_seconds", "histogram", "Time that one batch took.", ("stage",)
)
BATCH_SIZE = Metric(
    "omni_stage_batch_size", "histogram", "Items in one batch.", ("stage",), (1, 2, 4, 8, 16, 32)
)
FIRST_AUDIO = Metric(
    "omni_first_audio_seconds", "histogram", "From a request to its first audio.", ("endpoint",)
)
REAL_TIME_FACTOR = Metric(
    "omni_real_time_factor",
    "histogram",
    "A request's seconds for each second of audio that it spoke or transcribed.",
    ("endpoint",),
    (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5),
)
BACKLOG = Metric("omni_stage_backlog", "gauge", "Jobs that a replica has in hand.", ("stage",))
RESUMES = Metric("omni_stage_resumes", "counter", "Calls that began again elsewhere.", ("stage",))
PREFILL_TOKENS = Metric(
    "omni_prefill_tokens", "counter", "Prompt tokens that were computed.", ("stage",)
)
CACHED_TOKENS = Metric(
    "omni_cached_tokens", "counter", "Prompt tokens that the prefix cache had.", ("stage",)
)
ERRORS = Metric("omni_errors", "counter", "Requests that failed.", ("code",))
ACTIVE_STREAMS = Metric("omni_active_streams", "gauge", "Requests in progress.", ())
SESSIONS = Metric("omni_realtime_sessions", "gauge", "Open Realtime sockets.", ())
USAGE_REQUESTS = Metric(
    "omni_usage_requests", "counter", "Requests and sessions that ended.", ("key", "outcome")
)


def _usage(name: str, description: str) -> Metric:
    return Metric(f"omni_usage_{name}", "counter", description, ("key", "model"))


USAGE_INPUT_AUDIO = _usage("input_audio_seconds", "Audio that clients sent to a model.")
USAGE_OUTPUT_AUDIO = _usage("output_audio_seconds", "Audio that a model made.")
USAGE_CHARACTERS = _usage("characters", "Text that a model was given to speak.")
USAGE_PROMPT_TOKENS = _usage("prompt_tokens", "Tokens in prompts, whether cached or not.")
USAGE_COMPLETION_TOKENS = _usage("completion_tokens", "Tokens that a model generated.")


class Metrics(Protocol):
    def record(self, metric: Metric, value: float, **labels: str) -> None:
        """Observe a histogram, add to a counter or set a gauge. Safe on any thread."""


class NoMetrics:
    def record(self, metric: Metric, value: float, **labels: str) -> None:
        """Outside Ray nothing collects them."""
