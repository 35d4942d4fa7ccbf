"""Moved."""

from omni_ray.archive.files import write_atomically as write_atomically
