"""Speech and omni models as four streaming stages behind an OpenAI-compatible API."""

from omni_ray import compat

__version__ = "0.1.0"

compat.install()
