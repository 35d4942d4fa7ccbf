"""Prefill and batched decode steps of Whisper's decoder, on ONNX Runtime, for the scheduler."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.onnx.cached_graph import CachedGraph
from omni_ray.engines.onnx.graph import GraphBuilder, Inputs
from omni_ray.engines.onnx.kv_cache import BatchKVCache
from omni_ray.engines.onnx.steps import DecoderSession, FusedAttention
from omni_ray.engines.prompt import Prompt
from omni_ray.models.whisper.decode_pass import PEAK_STEP, DecodePass, logsumexp
from omni_ray.models.whisper.graphs import WhisperLayers
from omni_ray.models.whisper.padding import FRAMES
from omni_ray.models.whisper.sizes import CONTEXT, WhisperDecoderSizes
from omni_ray.payload import Array
from omni_ray.weights.safetensors import Weights

MASKED = -1e9


@dataclass(frozen=True)
class _Window:
    state: DecodePass
    scales: Array | None  # of its cross-attention cache in int8, `[caches, width]`
    alignment_keys: Array  # `[heads, frames, head size]`, if its tokens are to be located


class WhisperRunner:
    """Each window in the batch has a self-attention and a cross-attention KV cache.

    Reading the second is most of a step's work, so with `int8` that is int8 too.
    """

    context = prefill_tokens = CONTEXT

    def __init__(self, checkpoint: Checkpoint, int8: bool, threads: int) -> None:
        config, weights = checkpoint.json("config.json"), Weights(checkpoint)
        sizes = WhisperDecoderSizes.of(checkpoint)
        layers, heads = sizes.layers, sizes.heads
        width, self._head_size = config["d_model"], sizes.head_size
        self._embeddings = weights.sliced("model.decoder.embed_tokens.weight")
        self._positions = weights["model.decoder.embed_positions.weight"]
        self.vocabulary: int = config["vocab_size"]
        self._alignment_heads, self._heads = np.transpose(sizes.alignment_heads), heads
        self._self_kv = BatchKVCache(2 * layers, heads, self._head_size)
        longest = FRAMES + CONTEXT // 2
        dtype = np.int8 if int8 else np.float32
        self._cross_kv = BatchKVCache(2 * layers, heads, self._head_size, longest, dtype)
        self._windows: dict[Hashable, _Window] = {}
        self_attn = FusedAttention("self", self._self_kv, heads)
        cross_attn = FusedAttention("cross", self._cross_kv, heads)

        def cross_kv(graph: GraphBuilder, weights: Weights) -> dict[str, str]:
            decoder = WhisperLayers(graph, weights, config, "decoder")
            return decoder.int8_cross_kv() if int8 else {"cross_kv": decoder.cross_kv()}

        def step(graph: GraphBuilder, weights: Weights) -> dict[str, str]:
            return WhisperLayers(graph, weights, config, "decoder").step(self_attn, cross_attn)

        inputs: Inputs = {"states": (np.float32, ["frames", width])}
        graph = CachedGraph(checkpoint, "cross_kv", int8, cross_kv)
        self._cross_projection = graph.open(inputs, {}, threads)
        inputs = {
            "embeddings": (np.float32, ["rows", "tokens", width]),
            "bias": (np.float32, ["rows", 1, "tokens", "frames"]),
        }
        if int8:
            inputs = {**inputs, "scales": (np.float32, [2 * layers, "rows", 1, width])}
        graph = CachedGraph(checkpoint, "step", int8, step)
        self._session = DecoderSession(graph, (self_attn, cross_attn), inputs, {}, threads)

    def recall(self, key: Hashable, prompt: Prompt) -> int:
        return 0  # no prefix cache: every token attends to its own window's audio

    def prefill(self, key: Hashable, prompt: Prompt, tokens: Sequence[int]) -> Array:
        """Prefill `tokens`, which end with the start token, and then the language and the task."""
        assert isinstance(prompt, DecodePass)
        state, request, vocab = prompt, prompt.request, prompt.vocab
        row = self._self_kv.row(key)
        self._windows[key] = self._fill_cross_kv(key, state)
        if not request.language:
            # Detect the language without the user's prompt, which may be in another.
            logits, queries = self._run({key: [vocab.start]})[key]
            state.detect_language(logits[list(vocab.languages.values())])
        if request.language or request.prompt:
            self._self_kv.lengths[row] = 0
            logits, queries = self._run({key: tokens})[key]
        state.language = request.language or state.language
        state.no_speech = float(np.exp(logits[vocab.no_speech] - logsumexp(logits)))
        if task := state.task_tokens():
            logits, queries = self._run({key: task})[key]
        return self._next_logits(key, logits, queries)

    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Array]:
        for key, token in tokens.items():
            self._windows[key].state.accept(token)
        results = self._run({key: [token] for key, token in tokens.items()})
        return [self._next_logits(key, *results[key]) for key in tokens]

    def release(self, key: Hashable) -> None:
        self._windows.pop(key, None)
        self._self_kv.release(key)
        self._cross_kv.release(key)

    def _fill_cross_kv(self, key: Hashable, state: DecodePass) -> _Window:
        request = state.request
        states = np.asarray(request.encoded.states, np.float32)
        cross_kv, *given = self._cross_projection.run(None, {"states": states})
        self._cross_kv.fill(key, cross_kv.transpose(1, 2, 0, 3))
        scales = given[0] if given else None
        layers, heads = self._alignment_heads
        frames = request.frames if request.options.words or request.locates else 0
        key_scales = 1 if scales is None else scales.reshape(cross_kv.shape[1:])[2 * layers, heads]
        keys = cross_kv[:frames, 2 * layers, heads] * (key_scales / self._head_size**0.5)
        return _Window(state, scales, np.ascontiguousarray(keys.swapaxes(0, 1)))

    def _run(self, tokens: Mapping[Hashable, Sequence[int]]) -> dict[Hashable, tuple[Array, Array]]:
        span, count = self._session.span(list(tokens)), max(map(len, tokens.values()))
        biases = [self._windows[key].state.request.encoded.bias for key in span]
        bias = np.full((len(span), 1, count, max(map(len, biases)) + count), MASKED, np.float32)
        embeddings = np.zeros((len(span), count, self._positions.shape[1]), np.float32)
        for row, key in enumerate(span):
            bias[row, ..., : len(biases[row])] = biases[row]
            for n, token in enumerate(tokens.get(key, ())):
                position = self._self_kv.lengths[self._self_kv.row(key)] + n
                embeddings[row, n] = self._positions[position] + self._embeddings[token]
        fed = [len(tokens.get(key, ())) for key in span]
        inputs: dict[str, Array] = {"embeddings": embeddings, "bias": bias}
        if scales := [it for key in span if (it := self._windows[key].scales) is not None]:
            inputs["scales"] = np.stack(scales, axis=1)[:, :, None]
        logits, queries = self._session.run(span[0], fed, inputs)
        return dict(zip(span, zip(logits, queries[:, -1], strict=True), strict=True))

    def _next_logits(self, key: Hashable, logits: Array, queries: Array) -> Array:
        state = self._windows[key].state
        if state.request.options.words:
            state.attention.append(self._alignment_scores(key, queries, step=1))
        if state.request.locates:
            state.peaks.append(self._alignment_scores(key, queries, PEAK_STEP).argmax(axis=1))
        return state.mask_logits(logits)

    def _alignment_scores(self, key: Hashable, queries: Array, step: int) -> Array:
        own = queries.reshape(-1, self._heads, self._head_size, 1)[*self._alignment_heads]
        scores: Array = (self._windows[key].alignment_keys[:, ::step] @ own)[..., 0]
        return scores
