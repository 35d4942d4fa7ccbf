"""The last chunk of stretched audio, which `audio.py` treats like a codec's own tail."""

from omni_ray.pipeline.tempo import TempoTail as TempoTail
