"""Tiny checkpoints in the real layouts. Their weights are random, and only tests use them.

Their configs and tokenizers are those of `benchmarks.gpu_check.checkpoints`. Their weights are
tuned here, so that replies stop, vary and show faults.
"""

import torch

from benchmarks.gpu_check.checkpoints.tokenizers import TINY_VOCABULARY


@torch.no_grad()
def randomise(model, seed=0):
    """transformers' own initialisation is so small that a wrong pipeline would pass."""
    random = torch.Generator().manual_seed(seed)
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            fan_in = parameter.shape[-1] if ".experts." in name else parameter[0].numel()
            parameter.normal_(
                0,
                1 if "embedding" in name or "embed_tokens" in name else fan_in**-0.5,
                generator=random,
            )
        else:
            scales = "norm" in name or "ln_" in name
            parameter.normal_(float(scales and name.endswith("weight")), 0.2, generator=random)
    return model.eval()


def printable(tokenizer):
    """A mask of the tokens that are text on their own, so that a reply shows all its tokens."""
    return torch.tensor(
        [
            n < tokenizer.vocab_size and tokenizer.decode([n]).isalnum()
            for n in range(TINY_VOCABULARY)
        ]
    )
