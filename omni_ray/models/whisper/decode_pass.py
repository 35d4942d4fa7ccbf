"""One pass of the decoder over one window: its logit masks, and its running log probability."""

from dataclasses import dataclass, field

import numpy as np

from omni_ray.engines.prompt import Prompt
from omni_ray.messages import TranscribeOptions
from omni_ray.models.whisper.messages import EncoderStates
from omni_ray.models.whisper.vocabulary import Vocabulary
from omni_ray.payload import Array

LATEST_START = 50  # frames
NO_REPEATS = 4  # tokens


@dataclass(frozen=True)
class WindowRequest:
    """An encoded window, and how to decode it."""

    encoded: EncoderStates
    seconds: float
    options: TranscribeOptions
    language: str | None = None  # the request's, or an earlier window's; None detects it
    prompt: tuple[int, ...] = ()
    seed: int = 0
    timestamps: bool = False  # it then mishears more words, but skips fewer sentences
    no_repeats: bool = False  # it may not repeat a phrase


@dataclass(eq=False, kw_only=True)
class DecodePass(Prompt):
    """A prompt that carries its pass's state, which the runner fills in on the engine's thread."""

    request: WindowRequest
    vocab: Vocabulary
    language: str = ""
    no_speech: float = 0.0
    generated: list[int] = field(default_factory=list)
    logprob: float = 0.0  # summed over `generated`
    attention: list[Array] = field(default_factory=list)  # `[heads, frames]` for each token
    _last_logits: Array = field(init=False)

    def accept(self, token: int) -> None:
        self.generated.append(token)
        self.logprob += float(self._last_logits[token] - logsumexp(self._last_logits))

    def mask_logits(self, logits: Array) -> Array:
        """The logits, without the tokens that cannot come next."""
        vocab, generated = self.vocab, self.generated
        logits[vocab.suppressed] = -np.inf
        if not generated:
            logits[vocab.suppressed_first] = -np.inf
        if self.request.no_repeats:
            tail = generated[1 - NO_REPEATS :]
            ends = range(len(tail), len(generated))
            logits[[generated[n] for n in ends if generated[n - len(tail) : n] == tail]] = -np.inf
        if self.request.timestamps:
            self._apply_timestamp_rules(logits)
        else:
            logits[vocab.first_time :] = -np.inf
        self._last_logits = logits
        return logits

    def _apply_timestamp_rules(self, logits: Array) -> None:
        """Each segment is a timestamp, some text and a later timestamp."""
        zero, generated = self.vocab.first_time, self.generated
        times = [token for token in generated if token >= zero]
        if not generated:
            logits[:zero] = logits[zero + LATEST_START + 1 :] = -np.inf
        elif generated[-1] < zero:
            logits[zero : times[-1] + 1] = -np.inf
        elif len(times) % 2:
            logits[zero:] = -np.inf
        else:
            logits[: self.vocab.end] = logits[zero : times[-1]] = -np.inf
        # Neighbouring timestamps split their probability, so their sum competes with the text.
        if logsumexp(logits[zero:]) > logits[:zero].max():
            logits[:zero] = -np.inf


def logsumexp(logits: Array) -> float:
    best = float(logits.max())
    return best if best == -np.inf else best + float(np.log(np.exp(logits - best).sum()))
