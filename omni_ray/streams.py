"""The public name of the async stream helpers, which are in `omni_ray.runtime.streams`."""

from omni_ray.runtime.streams import *  # noqa: F403
