"""The speech socket, in vLLM-Omni's protocol: text streams in, and audio streams out."""
