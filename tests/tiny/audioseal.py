"""AudioSeal at its real size, with random weights: they mark audio, and detect nothing."""

import re

import numpy as np
import torch

from omni_ray.watermark.weights import network
from tests.tiny.speech import as_normed


def write_audioseal(folder):
    """As published: with weight norms, the training's settings, and no `inner_conv`."""
    from omegaconf import OmegaConf  # which the vLLM tests' environment lacks

    for part in ("generator", "detector"):
        torch.manual_seed(0)
        weights = {n.replace(".inner_conv", ""): w for n, w in network(part).state_dict().items()}
        content = {
            "model": as_normed(weights, re.compile(r".*\.conv(tr)?\.weight")),
            "xp.cfg": OmegaConf.create({"sample_rate": 16_000, "losses": [{"l1": 0.1}]}),
        }
        torch.save(content, folder / f"{part}_streaming.pth")
    return folder


class Reference:
    """The same weights in AudioSeal's own modules, given a whole clip."""

    def __init__(self, part="generator"):
        torch.manual_seed(0)
        self.model = network(part).eval()

    @torch.no_grad()
    def marked(self, audio, message):
        bits = torch.tensor([[message >> n & 1 for n in reversed(range(16))]])
        clip = torch.tensor(np.asarray(audio, np.float32))[None, None]
        return self.model(clip, message=bits)[0, 0].numpy()
