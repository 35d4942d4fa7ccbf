"""Log probabilities of sampled tokens, from the model's raw logits, as in vLLM."""

from dataclasses import dataclass

import numpy as np

from omni_ray.payload import Array


@dataclass(frozen=True)
class TokenScores:
    logprob: float  # of the sampled token
    top: list[tuple[int, float]]  # the likeliest tokens and theirs, best first


class LogprobRecorder:
    """One request's scores, by position. An engine records a token's before it yields the token."""

    def __init__(self, top: int) -> None:
        self.top = top
        self.scores: dict[int, TokenScores] = {}
        self._logits: Array = np.zeros(0, np.float32)

    def observe(self, logits: Array) -> None:
        """Keep the logits from which the next token is sampled."""
        self._logits = logits

    def record(self, position: int, token: int) -> None:
        shifted = self._logits.astype(np.float32) - self._logits.max()
        logprobs = shifted - np.log(np.exp(shifted).sum())
        best = np.argpartition(-logprobs, self.top)[: self.top]
        top = [(int(it), float(logprobs[it])) for it in best[np.argsort(-logprobs[best])]]
        self.scores[position] = TokenScores(float(logprobs[token]), top)
