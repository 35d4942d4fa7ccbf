"""One pass of the decoder over one window: what it may write next, and how sure it was."""

from dataclasses import dataclass, field

import numpy as np

from omni_ray.engines.prompt import Prompt
from omni_ray.models.whisper.vocabulary import Vocabulary
from omni_ray.payload import Array

LATEST_START = 50  # frames
NO_REPEATS = 4  # tokens


@dataclass(frozen=True)
class Window:
    states: Array
    bias: Array
    seconds: float
    language: str | None = None
    prompt: tuple[int, ...] = ()
    translate: bool = False
    temperature: float = 0.0
    seed: int = 0
    words: bool = False
    timestamps: bool = False  # it then mishears more words, but skips fewer sentences
    varied: bool = False  # it may not repeat a phrase


@dataclass(eq=False, kw_only=True)
class Reading(Prompt):
    """The runner fills in the rest, on the scheduler's thread."""

    window: Window
    vocabulary: Vocabulary
    language: str = ""
    no_speech: float = 0.0
    written: list[int] = field(default_factory=list)
    logprob: float = 0.0  # of those, in all
    attention: list[Array] = field(default_factory=list)  # `[heads, frames]` for each token
    _latest: Array = field(init=False)

    def accept(self, token: int) -> None:
        self.written.append(token)
        self.logprob += float(self._latest[token] - log_sum(self._latest))

    def scores(self, logits: Array) -> Array:
        """The logits, without the tokens that cannot come next."""
        known, written = self.vocabulary, self.written
        logits[known.never] = -np.inf
        if not written:
            logits[known.never_first] = -np.inf
        if self.window.varied:
            tail = written[1 - NO_REPEATS :]
            ends = range(len(tail), len(written))
            logits[[written[n] for n in ends if written[n - len(tail) : n] == tail]] = -np.inf
        if self.window.timestamps:
            self._keep_times_in_order(logits)
        else:
            logits[known.first_time :] = -np.inf
        self._latest = logits
        return logits

    def _keep_times_in_order(self, logits: Array) -> None:
        """Each segment is a time, some text and a later time."""
        zero, written = self.vocabulary.first_time, self.written
        times = [token for token in written if token >= zero]
        if not written:
            logits[:zero] = logits[zero + LATEST_START + 1 :] = -np.inf
        elif written[-1] < zero:
            logits[zero : times[-1] + 1] = -np.inf
        elif len(times) % 2:
            logits[zero:] = -np.inf
        else:
            logits[: self.vocabulary.end] = logits[zero : times[-1]] = -np.inf
        # Neighbouring times split their chance, so they compete with the text together.
        if log_sum(logits[zero:]) > logits[:zero].max():
            logits[:zero] = -np.inf


def log_sum(logits: Array) -> float:
    best = float(logits.max())
    return best if best == -np.inf else best + float(np.log(np.exp(logits - best).sum()))
