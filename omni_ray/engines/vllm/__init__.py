"""The GPU engine: vLLM. It uses these internals, so vLLM's version is pinned.

- `engine`: `AsyncLLM.model_config`, the fields of a stat logger's arguments, the variable
  `VLLM_USE_V2_MODEL_RUNNER`, and the size of the M-RoPE table.
- `inputs`: already processed engine inputs, and their multimodal items.
- `hidden_states`: the experimental KV connector API, the scheduler's requests and block tables,
  and the forward context's `slot_mapping`.
- `models/qwen3_omni/vllm_model`: vLLM's model class, via `model_class_overrides`, and the
  auxiliary hidden states that it has for EAGLE.

`make test-vllm` runs them all on the real engine, in tests/engines/vllm. The cancellation test
holds the stats, the Qwen3-ASR test the prompt embeddings, and the Qwen3-Omni tests the rest.
"""
