"""The public name of the async stream helpers, which are in `omni_ray.runtime.streams`."""

from omni_ray.runtime.streams import (
    background,
    in_order,
    merge,
    numbered,
    off_loop,
    stop,
    stream_of,
    take,
    until_none,
)

__all__ = [
    "background",
    "in_order",
    "merge",
    "numbered",
    "off_loop",
    "stop",
    "stream_of",
    "take",
    "until_none",
]
