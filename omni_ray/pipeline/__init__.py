"""One request's route through the stages."""

from omni_ray.pipeline.encoder_cache import CachedMedia
from omni_ray.pipeline.job import Job, Span, Voice
from omni_ray.pipeline.routing import HEALTH_SECONDS, Options, Pipeline

__all__ = ["HEALTH_SECONDS", "CachedMedia", "Job", "Options", "Pipeline", "Span", "Voice"]
