"""Engines: the token loops and KV caches of language models. Start at `base` and `factory`.

There is one token loop for each owner of the sequence:

- `scheduler.Scheduler`: a prompt in, tokens out, with continuous batching, on ONNX or torch.
- `vllm.engine.VllmEngine`: the same interface, on vLLM's own scheduler and paged KV cache.
- `torch.incremental.IncrementalDecoder`: the caller adds input between tokens, or reads hidden
  states, as talkers do. CosyVoice3's talker and MiniCPM-o's two LMs are built on it.
- Qwen3-Omni's `FrameGenerator` shares that module's step, but runs a second model within each.

There is one KV store for each kind of attention kernel:

- `onnx.kv_cache.BatchKVCache`: one block for the batch, which fused attention writes in place.
- `torch.packed.SequenceKVCache`: one for each request, for eager steps of any length.
- `torch.static_shape`: a pool at a fixed address, which CUDA graphs need.
"""
