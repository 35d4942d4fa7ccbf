"""Engines: the token loops and KV caches of language models. Start at `base` and `factory`.

There is one token loop for each owner of the sequence:

- `scheduler.Scheduler`: a prompt in, tokens out, with continuous batching, on ONNX or torch.
- `vllm.engine.VllmEngine`: the same interface, on vLLM's own scheduler and paged KV cache.
- `torch.incremental.StreamDecoder`: the caller adds input between tokens, or reads hidden states,
  as talkers do. Every talker, MiniCPM-o's thinker and Qwen3-Omni's vocoder are built on it.

On torch, both loops run on `torch.decoder.PagedDecoder`, over a `torch.kv_pool.KVPool`, and sample
with `torch.sampling`. ONNX Runtime's fused attention needs a block of its own: `onnx.kv_cache`.
"""
