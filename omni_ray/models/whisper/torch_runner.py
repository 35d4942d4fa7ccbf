"""Whisper's decoder on torch, for the scheduler. Its logits never leave the device."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import Draw
from omni_ray.engines.torch.sampling import sample_batch
from omni_ray.errors import ConfigError
from omni_ray.models.whisper import WhisperOptions
from omni_ray.models.whisper.decode_pass import PEAK_STEP, DecodePass, LogitMask
from omni_ray.models.whisper.sizes import CONTEXT, WhisperDecoderSizes
from omni_ray.models.whisper.torch_decoder import PooledWhisperDecoder
from omni_ray.models.whisper.torch_layers import WhisperDecoderModule
from omni_ray.models.whisper.torch_masks import DeviceMasks
from omni_ray.models.whisper.vocabulary import Vocabulary
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.device import Placement, as_array
from omni_ray.weights.modules import load_module


@dataclass(frozen=True)
class _RunningPass:
    state: DecodePass
    row: int
    prefilled: int  # tokens

    @property
    def position(self) -> int:
        """That of its latest token."""
        return self.prefilled + len(self.state.generated) - 1


class TorchWhisperRunner:
    """A `DeviceRunner`. A pass keeps one row of the pool to its end, so none is preempted."""

    context = prefill_tokens = CONTEXT

    def __init__(
        self, checkpoint: Checkpoint, vocab: Vocabulary, options: WhisperOptions, runtime: Runtime
    ) -> None:
        config, sizes = checkpoint.json("config.json"), WhisperDecoderSizes.of(checkpoint)
        self._place = place = Placement.of(runtime, options.precision_on(runtime))
        self.vocabulary: int = config["vocab_size"]
        self.rows = options.max_batch_on(runtime)
        if runtime.cache_bytes is not None:
            row_bytes = sizes.row_values * place.dtype.itemsize
            self.rows = min(self.rows, runtime.cache_bytes // row_bytes - 1)  # one is the spare
            if self.rows < 1:
                needs, has = 2 * row_bytes / 1e6, runtime.cache_bytes / 1e6
                raise ConfigError(f"Whisper's KV cache needs {needs:.0f} MB, and has {has:.0f} MB")
        self.kv_tokens = self.rows * CONTEXT
        module = load_module(
            lambda: WhisperDecoderModule(config), checkpoint, {"": "model.decoder."}, place
        )
        masks = DeviceMasks(vocab, self.vocabulary, place)
        self._decoder = PooledWhisperDecoder(module, sizes, masks, place, self.rows)
        self._languages = place.tensor(list(vocab.languages.values()))
        self._endings = place.tensor(vocab.endings)
        self._reserved: dict[Hashable, int] = {}  # each key's row
        self._passes: dict[Hashable, _RunningPass] = {}
        if options.compiles_on(runtime):
            self._decoder.capture()

    def cached(self, prompt: Prompt) -> int:
        return 0  # no prefix cache: every token attends to its own window's audio

    def reserve(self, key: Hashable, prompt: Prompt, tokens: int) -> bool:
        if key not in self._reserved and len(self._reserved) < self.rows:
            # The lowest free row, since a step runs every row up to the highest in use.
            self._reserved[key] = min(set(range(self.rows)) - set(self._reserved.values()))
        return key in self._reserved

    def recall(self, key: Hashable, prompt: Prompt) -> int:
        return 0

    def prefill(self, key: Hashable, prompt: Prompt, tokens: Sequence[int]) -> Tensor:
        """Prefill `tokens`, which end with the start token, and then the language and the task."""
        assert isinstance(prompt, DecodePass)
        state, request, vocab = prompt, prompt.request, prompt.vocab
        decoder, frames = self._decoder, len(request.encoded.bias)
        decoder.open(request.encoded)
        if request.language:
            state.language = request.language
        else:  # detect it without the user's prompt, which may be in another
            opening, _ = decoder.prefill([vocab.start], 0, LogitMask(), frames)
            state.detect_language(as_array(opening[self._languages]))
        fed = [*tokens, *state.task_tokens()]
        opening, logits = decoder.prefill(fed, len(tokens) - 1, state.next_mask(), frames)
        decoder.keep(self._reserved[key])
        state.no_speech = float(opening.softmax(dim=0)[vocab.no_speech])
        self._passes[key] = _RunningPass(state, self._reserved[key], len(fed))
        return logits

    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Tensor]:
        passes = [self._passes[key] for key in tokens]
        steps = {
            each.row: (token, each.position, each.state.next_mask())
            for each, token in zip(passes, tokens.values(), strict=True)
        }
        frames = max(len(each.state.request.encoded.bias) for each in passes)
        logits = self._decoder.decode(steps, frames).unbind()
        return [logits[each.row] for each in passes]

    def sample(self, logits: Mapping[Hashable, Tensor], draws: Sequence[Draw]) -> list[int]:
        """Makes one copy to the host, and more if passes that need their attention end here."""
        passes, scores = [self._passes[key] for key in logits], torch.stack([*logits.values()])
        drawn = sample_batch(scores, draws, self._place)[:, None]
        wanted = torch.cat([drawn, self._endings.expand(len(passes), -1)], dim=1)
        both = as_array(torch.cat([drawn.float(), scores.log_softmax(1).gather(1, wanted)], dim=1))
        tokens: list[int] = both[:, 0].astype(int).tolist()
        ending = [
            each for each, token in zip(passes, tokens, strict=True) if each.state.ends_with(token)
        ]
        self._note_attention(ending)
        # Last, so that a step that fails can be run again.
        for each, token, logprobs in zip(passes, tokens, both[:, 1:].tolist(), strict=True):
            each.state.accept(token, logprobs[0], logprobs[1:])
        return tokens

    def release(self, key: Hashable) -> None:
        self._reserved.pop(key, None)
        self._passes.pop(key, None)

    def _note_attention(self, passes: Sequence[_RunningPass]) -> None:
        timed = [each for each in passes if each.state.request.options.words]
        for each, scores in zip(timed, _to_host([*map(self._scores, timed)]), strict=True):
            each.state.attention = list(scores)
        located = [each for each in passes if each.state.request.locates]
        peaks = [self._scores(each)[..., ::PEAK_STEP].argmax(dim=2).float() for each in located]
        for each, frames in zip(located, _to_host(peaks), strict=True):
            each.state.peaks = list(frames)

    def _scores(self, running: _RunningPass) -> Tensor:
        positions = slice(running.prefilled - 1, running.position + 1)
        return self._decoder.alignment_scores(running.row, positions, running.state.request.frames)


def _to_host(tensors: Sequence[Tensor]) -> list[Array]:
    """All in one copy."""
    if not tensors:
        return []
    joined = as_array(torch.cat([part.flatten() for part in tensors]))
    flat = np.split(joined, np.cumsum([part.numel() for part in tensors])[:-1])
    return [values.reshape(part.shape) for values, part in zip(flat, tensors, strict=True)]
