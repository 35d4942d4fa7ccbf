"""Watches or overrules the tokens that a stage samples."""

from typing import NamedTuple

import numpy as np
import torch

from omni_ray.engines.sampling import MultiDraw
from omni_ray.engines.torch.incremental import IncrementalDecoder
from omni_ray.engines.torch.sampling import adjusted, probabilities
from omni_ray.runtime.device import Placement

CPU = Placement(torch.device("cpu"), torch.float32)


class Sampled(NamedTuple):
    token: int
    logits: np.ndarray  # as the model gave them
    scores: np.ndarray  # with the first draw's penalties and bans
    probabilities: np.ndarray  # and its filters


def intercept(monkeypatch, decide, where=lambda decoder, choice: True):
    """`decide` takes each `Sampled`, and gives the token to go on with."""
    real = IncrementalDecoder.sample

    def sample(decoder, hidden, wanted):
        tokens = list(real(decoder, hidden, wanted))
        for row, (logits, choice) in enumerate(zip(decoder._head(hidden), wanted, strict=True)):
            if where(decoder, choice):
                draws = choice.draws[:1] if isinstance(choice, MultiDraw) else [choice]
                scores = adjusted(logits[None], draws, CPU)
                shares = probabilities(scores, draws, CPU)[0].numpy()
                seen = Sampled(
                    tokens[row], logits.numpy(), scores[0].numpy(), shares / shares.sum()
                )
                tokens[row] = decide(seen)
        return tokens

    monkeypatch.setattr(IncrementalDecoder, "sample", sample)


def of(decoder):
    return lambda other, _: other is decoder
