"""Whisper's decoder, for the scheduler. Windows share a step, and each attends to its own audio."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.onnx.graph import Inputs, new_graph
from omni_ray.engines.onnx.kv_cache import BatchKVCache
from omni_ray.engines.onnx.steps import DecoderSession, FusedAttention
from omni_ray.engines.prompt import Prompt
from omni_ray.models.whisper.graphs import Half
from omni_ray.models.whisper.padding import FRAMES
from omni_ray.models.whisper.reading import Reading, log_sum
from omni_ray.models.whisper.vocabulary import CONTEXT
from omni_ray.models.whisper.words import SECONDS_PER_FRAME
from omni_ray.payload import Array
from omni_ray.weights.safetensors import Weights

HIDDEN = -1e9


class WhisperRunner:
    context = prefill_tokens = CONTEXT

    def __init__(self, checkpoint: Checkpoint, int8: bool, threads: int) -> None:
        config, weights = checkpoint.json("config.json"), Weights(checkpoint)
        layers, heads = config["decoder_layers"], config["decoder_attention_heads"]
        width, self._head_size = config["d_model"], config["d_model"] // heads
        self._embeddings = weights.sliced("model.decoder.embed_tokens.weight")
        self._positions = weights["model.decoder.embed_positions.weight"]
        self.vocabulary: int = config["vocab_size"]
        named = checkpoint.optional_json("generation_config.json").get("alignment_heads")
        late = [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
        self._aligners, self._heads = named or late, heads
        self._own = BatchKVCache(2 * layers, heads, self._head_size)
        self._heard = BatchKVCache(2 * layers, heads, self._head_size, least=FRAMES + CONTEXT // 2)
        self._readings: dict[Hashable, Reading] = {}
        with new_graph(int8) as graph:
            memory = {"memory": Half(graph, weights, config, "decoder").memory()}
            self._memory = graph.open({"states": (np.float32, ["frames", width])}, memory, threads)
        with new_graph(int8) as graph:
            both = (
                FusedAttention("own", self._own, heads),
                FusedAttention("heard", self._heard, heads),
            )
            inputs: Inputs = {
                "embeddings": (np.float32, ["rows", "tokens", width]),
                "bias": (np.float32, ["rows", 1, "tokens", "frames"]),
            }
            outputs = Half(graph, weights, config, "decoder").step(*both)
            self._steps = DecoderSession(graph, both, inputs, outputs, threads)

    def recall(self, key: Hashable, prompt: Prompt) -> int:
        return 0  # every token attends to the audio, so none is the same twice

    def prefill(self, key: Hashable, prompt: Prompt, tokens: Sequence[int]) -> Array:
        """`tokens` end with the start token. The language and the task are added here."""
        assert isinstance(prompt, Reading)
        reading, window, known = prompt, prompt.window, prompt.vocabulary
        self._readings[key], row = reading, self._own.row(key)
        (memory,) = self._memory.run(None, {"states": window.states})
        self._heard.fill(key, memory.transpose(1, 2, 0, 3))
        if not window.language:
            # Without the user's prompt, which may be in another language.
            logits, queries = self._run({key: [known.start]})[key]
            reading.language = max(known.languages, key=lambda code: logits[known.languages[code]])
        if window.language or window.prompt:
            self._own.lengths[row] = 0
            logits, queries = self._run({key: tokens})[key]
        reading.language = window.language or reading.language
        reading.no_speech = float(np.exp(logits[known.no_speech] - log_sum(logits)))
        if task := known.task(reading.language, window.translate, window.timestamps):
            logits, queries = self._run({key: task})[key]
        return self._scores(key, logits, queries)

    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Array]:
        for key, token in tokens.items():
            self._readings[key].accept(token)
        results = self._run({key: [token] for key, token in tokens.items()})
        return [self._scores(key, *results[key]) for key in tokens]

    def release(self, key: Hashable) -> None:
        self._readings.pop(key, None)
        self._own.release(key)
        self._heard.release(key)

    def _run(self, tokens: Mapping[Hashable, Sequence[int]]) -> dict[Hashable, tuple[Array, Array]]:
        span, count = self._steps.span(list(tokens)), max(map(len, tokens.values()))
        biases = [self._readings[key].window.bias for key in span]
        bias = np.full((len(span), 1, count, max(map(len, biases)) + count), HIDDEN, np.float32)
        embeddings = np.zeros((len(span), count, self._positions.shape[1]), np.float32)
        for row, key in enumerate(span):
            bias[row, ..., : len(biases[row])] = biases[row]
            for n, token in enumerate(tokens.get(key, ())):
                place = self._own.lengths[self._own.row(key)] + n
                embeddings[row, n] = self._positions[place] + self._embeddings[token]
        fed = [len(tokens.get(key, ())) for key in span]
        logits, queries = self._steps.run(span[0], fed, {"embeddings": embeddings, "bias": bias})
        return dict(zip(span, zip(logits, queries[:, -1], strict=True), strict=True))

    def _scores(self, key: Hashable, logits: Array, queries: Array) -> Array:
        reading = self._readings[key]
        if reading.window.words:
            frames = max(int(reading.window.seconds / SECONDS_PER_FRAME), 10)
            keys = self._heard.block[::2, self._heard.row(key), :, :frames]
            asking = queries.reshape(-1, self._heads, self._head_size) / self._head_size**0.5
            reading.attention.append(np.stack([keys[*at] @ asking[*at] for at in self._aligners]))
        return reading.scores(logits)
