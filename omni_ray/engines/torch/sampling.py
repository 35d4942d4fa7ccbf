"""Batched top-k and top-p sampling on the device.

`engines.sampling` follows the same rule in numpy. A code predictor samples many times for each
frame, and copying its logits to the host every time would stall the GPU.
"""

from torch import Tensor


def sample_on_device(logits: Tensor, exponentials: Tensor, top_k: int, top_p: float) -> Tensor:
    """Sample a token for each row, given one standard exponential variate for each logit."""
    best, tokens = logits.topk(min(top_k, logits.shape[1]))
    probs = best.softmax(dim=1)
    probs = probs.masked_fill(probs.cumsum(dim=1) - probs >= top_p, 0)
    winners = (probs / (exponentials.gather(1, tokens) + 1e-20)).argmax(dim=1, keepdim=True)
    return tokens.gather(1, winners)[:, 0]
