"""Token sampling. The randomness depends only on the seed, the stage and the position.

`sample` works on the host, for ONNX Runtime. Torch models describe each token with a `Draw`, and
`torch/sampling.py` samples a batch of those on the device.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from operator import itemgetter

import numpy as np

from omni_ray.engines.constraint import Constraint
from omni_ray.engines.logprobs import LogprobRecorder
from omni_ray.payload import Array

GREEDY_BELOW = 1e-4
GROUP_TOKENS = 256
Tokens = Sequence[int]


def rng_at(seed: int, stage: str, position: int) -> np.random.Generator:
    """The rng for one position. It is the same on any replica, so a resumed stream is unchanged."""
    return np.random.default_rng([seed % 2**64, zlib.crc32(stage.encode()), position])


def key_at(seed: int, stage: str, position: int) -> int:
    """Like `rng_at`, for sampling on the device: the 64 bits that its noise is computed from."""
    digest = blake2b(f"{seed} {stage} {position}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


@dataclass(frozen=True)
class Sampling:
    """One request's sampling parameters, which mean what they do in vLLM."""

    max_tokens: int
    seed: int = 0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    stop_tokens: frozenset[int] = frozenset()
    min_tokens: int = 0
    constraint: Constraint | None = None
    logprobs: LogprobRecorder | None = None
    ends_clause: Callable[[int], bool] | None = None  # see `TokenBundler`

    def banned(self, output: Tokens) -> list[int]:
        """The stop tokens, while the output is too short."""
        return list(self.stop_tokens) if len(output) < self.min_tokens else []

    def complete(self, output: Tokens) -> bool:
        return len(output) >= self.max_tokens or (bool(output) and output[-1] in self.stop_tokens)


@dataclass(frozen=True)
class Scale:
    """Factors for some tokens' logits: one for a logit above zero, and one for a logit below."""

    tokens: Tokens | Array
    above: float | Array
    below: float | Array

    @classmethod
    def penalty(cls, tokens: Tokens | Array, penalty: float | Array) -> "Scale":
        """A repetition penalty, which lowers a logit of either sign."""
        return cls(tokens, 1 / penalty, penalty)


@dataclass(frozen=True)
class Bias:
    """Amounts to add to some tokens' logits. By default, it bans them."""

    tokens: Tokens | Array
    amounts: float | Array = -np.inf


@dataclass(frozen=True)
class Draw:
    """How to sample one token. The logits are scaled, biased, and then filtered."""

    key: int  # from `key_at`
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    top_p_before_top_k: bool = False  # `top_p` is a share of all the mass, as in speech models
    fewest: int = 1  # tokens that `top_p` keeps
    scale: Scale | None = None
    biases: Sequence[Bias] = ()
    unlike_previous: bool = False  # it may not give the token of the batch's previous draw
    allowed: Callable[[int], Array] | None = None  # gives a mask, for a vocabulary of this size
    observe: Callable[[Array], None] | None = None  # gets the raw logits, at the cost of a copy

    @property
    def greedy(self) -> bool:
        return self.temperature < GREEDY_BELOW


@dataclass(frozen=True)
class MultiDraw:
    """Several draws from the same logits, for a rule that resamples. `pick` takes their tokens."""

    draws: Sequence[Draw]
    pick: Callable[[Sequence[int]], int] = itemgetter(0)


def draw_for(
    sampling: Sampling, prompt: Tokens, output: Tokens, stage: str, biases: Sequence[Bias] = ()
) -> Draw:
    """The draw of the token that follows `output`, with these extra `biases`."""
    scale, biases = None, list(biases)
    if sampling.repetition_penalty != 1:
        scale = Scale.penalty([*prompt, *output], sampling.repetition_penalty)
    if output and (sampling.presence_penalty or sampling.frequency_penalty):
        seen, counts = np.unique(output, return_counts=True)
        biases.append(Bias(seen, -sampling.presence_penalty - sampling.frequency_penalty * counts))
    if given := sampling.logit_bias:
        biases.append(Bias(list(given), np.array(list(given.values()))))
    if banned := sampling.banned(output):
        biases.append(Bias(banned))
    constraint, logprobs = sampling.constraint, sampling.logprobs
    return Draw(
        key_at(sampling.seed, stage, len(output)),
        sampling.temperature,
        max(sampling.top_k, 0),
        sampling.top_p,
        sampling.min_p,
        scale=scale,
        biases=biases,
        allowed=partial(constraint.allowed, output) if constraint else None,
        observe=logprobs.observe if logprobs else None,
    )


def sample(logits: Array, sampling: Sampling, prompt: Tokens, output: Tokens, stage: str) -> int:
    """Sample the token that follows `output`."""
    if sampling.logprobs:
        sampling.logprobs.observe(logits)
    scores = _penalise(logits.astype(np.float32), sampling, prompt, output)
    scores[sampling.banned(output)] = -np.inf
    if sampling.constraint:
        scores = np.where(sampling.constraint.allowed(output, len(scores)), scores, -np.inf)
    if sampling.temperature < GREEDY_BELOW:
        return int(scores.argmax())
    weights = np.exp((scores - scores.max()) / np.float32(sampling.temperature))
    if least := _min_weight(weights, sampling):
        weights[weights < least] = 0
    # A group of tokens and then one of those takes far fewer random numbers than a vocabulary has.
    random, starts = rng_at(sampling.seed, stage, len(output)), range(0, len(weights), GROUP_TOKENS)
    first = starts[sample_index(np.add.reduceat(weights, np.asarray(starts)), random)]
    return first + sample_index(weights[first : first + GROUP_TOKENS], random)


def sample_index(weights: Array, random: np.random.Generator) -> int:
    """Sample by weight with an exponential race, which rounding errors upset less than a CDF."""
    # In float32, one variate in eight million is zero, and then any token would win.
    return int((weights / (random.standard_exponential(len(weights)) + 1e-300)).argmax())


def softmax(logits: Array) -> Array:
    weights: Array = np.exp(logits - logits.max(), dtype=np.float64)
    weights /= weights.sum()
    return weights


def top_k_top_p(weights: Array, top_p: float, top_k: int, least: int = 1) -> Array:
    """Zero all but the likeliest probabilities, of which at least `least` stay.

    This is the speech models' variant. Unlike in `sample`, `top_p` is a share of the mass before
    the top-k cut, and a token that ties with the last one kept is dropped.
    """
    best = np.argpartition(weights, -min(top_k, len(weights)))[-top_k:]
    best = best[np.argsort(-weights[best], kind="stable")]
    best = best[: max(least, _nucleus_size(weights[best], top_p, renormalise=False))]
    kept = np.zeros_like(weights)
    kept[best] = weights[best]
    return kept


def _nucleus_size(ranked: Array, top_p: float, renormalise: bool) -> int:
    """The top-p rule: how many of these descending weights it takes to reach that mass."""
    mass = np.cumsum(ranked, dtype=np.float64)
    target = top_p * mass[-1] if renormalise else top_p
    return min(int(np.searchsorted(mass, target)) + 1, len(ranked))


def _penalise(scores: Array, sampling: Sampling, prompt: Tokens, output: Tokens) -> Array:
    if (penalty := sampling.repetition_penalty) != 1:
        seen = np.unique(np.array([*prompt, *output], int))
        scores[seen] = np.where(scores[seen] > 0, scores[seen] / penalty, scores[seen] * penalty)
    if output and (sampling.presence_penalty or sampling.frequency_penalty):
        tokens, counts = np.unique(output, return_counts=True)
        scores[tokens] -= sampling.presence_penalty + sampling.frequency_penalty * counts
    if bias := sampling.logit_bias:
        scores[list(bias)] += list(bias.values())
    return scores


def _min_weight(weights: Array, sampling: Sampling) -> float:
    """The least weight that top-k, top-p and min-p allow. The best token's is 1."""
    if sampling.top_k <= 0 and sampling.top_p >= 1:
        return sampling.min_p
    ranked = np.sort(weights)[::-1][: sampling.top_k if sampling.top_k > 0 else None]
    size = _nucleus_size(ranked, sampling.top_p, renormalise=True)
    return max(float(ranked[size - 1]), sampling.min_p)
