"""The GPU engine: vLLM."""
