"""The torch engine: transformers models with our own attention and KV caches."""
