"""Batched sampling on the device, so that only tokens are copied to the host.

A token wins an exponential race: each one's probability is divided by a random variate. The
variates are a hash of the draw's key and the token, so a result does not depend on its batch.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from omni_ray.engines.sampling import Bias, Draw, Scale, Tokens
from omni_ray.payload import Array
from omni_ray.runtime.device import Placement, as_array

# SplitMix64's constants, as signed integers.
INCREMENT = 0x9E3779B97F4A7C15 - 2**64
ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
# A GPU loads each kernel at its first use, so a warm-up samples with these.
WARM_UP_DRAWS = (
    Draw(0, top_k=2, top_p=0.5, scale=Scale.penalty([0], 2), biases=[Bias([0])]),
    Draw(0, unlike_previous=True),
    Draw(0, temperature=0),
)


def sample_batch(logits: Tensor, draws: Sequence[Draw], place: Placement) -> Tensor:
    """Sample a token from each row of `[draws, vocabulary]` logits. Only `observe` blocks."""
    for row, draw in enumerate(draws):
        if draw.observe:
            draw.observe(as_array(logits[row]))
    scores = adjusted(logits, draws, place)
    if all(draw.greedy for draw in draws):
        return scores.argmax(dim=1)
    probs = probabilities(scores, draws, place)
    race = probs / exponentials(place.tensor([draw.key for draw in draws]), probs.shape[1])
    tokens = race.argmax(dim=1)
    if any(draw.unlike_previous for draw in draws):
        runners_up = race.scatter(1, tokens.roll(1)[:, None], -1).argmax(dim=1)
        tokens = runners_up.where(place.tensor([draw.unlike_previous for draw in draws]), tokens)
    if any(draw.greedy for draw in draws):
        tokens = scores.argmax(dim=1).where(place.tensor([draw.greedy for draw in draws]), tokens)
    return tokens


def adjusted(logits: Tensor, draws: Sequence[Draw], place: Placement) -> Tensor:
    """The logits in float32, with each draw's scale, biases and mask."""
    scores = logits.to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    flat, vocabulary = scores.view(-1), scores.shape[1]

    def joined(parts: list[tuple[int, Tokens | Array, list[float | Array]]]) -> Sequence[Tensor]:
        """Indices into `flat`, and then each kind of value, from (row, tokens, values)."""
        tokens = [np.asarray(own, np.int64) for _, own, _ in parts]
        # On a GPU, an index out of range would end the process.
        if any(len(own) and not 0 <= own.min() <= own.max() < vocabulary for own in tokens):
            raise IndexError(f"the model's tokens are 0 to {vocabulary - 1}")
        counts = [len(own) for own in tokens]
        where = np.concatenate(tokens) + np.repeat([row * vocabulary for row, *_ in parts], counts)
        values, start = np.empty((len(parts[0][2]), len(where)), np.float32), 0
        for (_, _, kinds), count in zip(parts, counts, strict=True):
            for kind, value in enumerate(kinds):
                values[kind, start : start + count] = value
            start += count
        return place.tensor(where), *place.tensor(values)

    if scales := [(row, draw.scale) for row, draw in enumerate(draws) if draw.scale]:
        where, above, below = joined([(row, s.tokens, [s.above, s.below]) for row, s in scales])
        old = flat[where]
        flat.index_copy_(0, where, old * above.where(old > 0, below))
    if biases := [(row, bias) for row, draw in enumerate(draws) for bias in draw.biases]:
        where, amounts = joined([(row, bias.tokens, [bias.amounts]) for row, bias in biases])
        flat.index_add_(0, where, amounts)
    if masks := {row: draw.allowed(vocabulary) for row, draw in enumerate(draws) if draw.allowed}:
        rows, allowed = place.tensor(list(masks)), place.tensor(np.stack(list(masks.values())))
        scores.index_copy_(0, rows, scores[rows].masked_fill(~allowed, -np.inf))
    return scores


def probabilities(scores: Tensor, draws: Sequence[Draw], place: Placement) -> Tensor:
    """The softmax at each draw's temperature, with zeros for the tokens that it filters out."""
    temperatures = [1.0 if draw.greedy else float(draw.temperature) for draw in draws]
    probs = (scores / place.tensor(temperatures)[:, None]).softmax(dim=1)
    if any(draw.top_k or draw.top_p < 1 or draw.min_p for draw in draws):
        return probs.masked_fill(probs < _least_probability(probs, draws, place), 0)
    return probs


def exponentials(keys: Tensor, count: int) -> Tensor:
    """`count` standard exponential variates for each key, the same on every device."""
    bits = keys[:, None] + torch.arange(count, device=keys.device) * INCREMENT
    for shift, multiplier in ROUNDS:
        bits = (bits ^ _high_bits(bits, 64 - shift)) * multiplier
    # In float32, one variate in millions would be zero, and then any token would win.
    return -((_high_bits(bits, 52).double() + 0.5) / 2**52).log()


def sample_on_device(logits: Tensor, exponentials: Tensor, top_k: int, top_p: float) -> Tensor:
    """Sample with fixed settings and given variates, in few kernels, for use inside a graph."""
    best, tokens = logits.topk(min(top_k, logits.shape[1]))
    probs = best.softmax(dim=1)
    probs = probs.masked_fill(probs.cumsum(dim=1) - probs >= top_p, 0)
    winners = (probs / (exponentials.gather(1, tokens) + 1e-20)).argmax(dim=1, keepdim=True)
    return tokens.gather(1, winners)[:, 0]


def _high_bits(bits: Tensor, count: int) -> Tensor:
    return bits.bitwise_right_shift(64 - count).bitwise_and(2**count - 1)


def _least_probability(probs: Tensor, draws: Sequence[Draw], place: Placement) -> Tensor:
    """The least that each row's top-k, top-p and min-p allow, as `[draws, 1]`."""
    vocabulary = probs.shape[1]
    filters = [bool(draw.top_k or draw.top_p < 1) for draw in draws]
    sizes = [
        min(draw.top_k or vocabulary, vocabulary) if filtered else 1
        for draw, filtered in zip(draws, filters, strict=True)
    ]
    settings = [
        (size, min(draw.fewest, size), draw.top_p, draw.top_p_before_top_k, draw.min_p, filtered)
        for draw, size, filtered in zip(draws, sizes, filters, strict=True)
    ]
    columns = place.tensor(np.array(settings, np.float32)).split(1, dim=1)
    top_k, fewest, top_p, before_top_k, min_p, is_filtered = columns
    ranked = probs.topk(max(sizes)).values
    mass = ranked.cumsum(dim=1, dtype=torch.float64)
    total = mass.gather(1, top_k.long() - 1).maximum(before_top_k)  # that is 1, or 0 to ignore it
    kept = ((mass < top_p * total).sum(dim=1, keepdim=True) + 1).clamp(fewest, top_k)
    return torch.maximum(ranked.gather(1, kept.long() - 1) * is_filtered, min_p * ranked[:, :1])
