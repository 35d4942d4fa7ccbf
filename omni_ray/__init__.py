"""Speech and omni models as four streaming stages behind an OpenAI-compatible API."""

__version__ = "0.1.0"
