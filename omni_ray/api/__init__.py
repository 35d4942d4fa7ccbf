"""The OpenAI-compatible HTTP API. It knows specs and a pipeline, and no model family."""
