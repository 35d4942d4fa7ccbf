"""The GPU engine: vLLM. It uses these internals, so vLLM's version is pinned.

- `engine`: `AsyncLLM.model_config`, the fields of a stat logger's arguments, and the variable
  `VLLM_USE_V2_MODEL_RUNNER`.
- `inputs`: already processed engine inputs, and their multimodal items.
- `hidden_states`: the V1 scheduler class, the experimental KV connector API, and the layout of
  the cache that `extract_hidden_states` fills.
- `models/qwen3_omni/vllm_model`: two methods of vLLM's model class, via `model_class_overrides`.

`make test-vllm` runs them all on the real engine, in tests/engines/vllm/test_engine.py. Its
cancellation test holds the stats, its Qwen3-ASR test the prompt embeddings, and its Qwen3-Omni
tests the rest.
"""
