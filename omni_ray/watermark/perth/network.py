"""Perth's networks, and loading them strictly. All four are the same stack of convolutions."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from omni_ray.errors import ConfigError
from omni_ray.runtime.device import Placement
from omni_ray.watermark.perth.spectrogram import BINS
from omni_ray.weights.pickles import load_tensors, read_pickle

WIDTH, DEPTH, KERNEL = 256, 5, 7
HISTORY = DEPTH * (KERNEL // 2)  # the earlier frames on which an output depends
# The decoder's branches, and the factor by which each stretches its input in time.
BRANCHES = {"slow_layers": 1.25, "normal_layers": 1.0, "fast_layers": 0.75}


class ConvStack(nn.ModuleList):
    """Maps levels, `[1, BINS, frames]`, to `[1, outputs, frames]`."""

    def __init__(self, outputs: int) -> None:
        hidden = [nn.Conv1d(WIDTH, WIDTH, KERNEL, padding=KERNEL // 2) for _ in range(DEPTH)]
        super().__init__([nn.Conv1d(BINS, WIDTH, 1), *hidden, nn.Conv1d(WIDTH, outputs, 1)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        *hidden, last = self
        for layer in hidden:
            x = nn.functional.leaky_relu(layer(x))
        output: torch.Tensor = last(x)
        return output

    def make_causal(self) -> None:
        """Use the present frame in place of each later one. The output loses `HISTORY` frames.

        As trained, the stack reads 150 ms ahead, which a stream would have to wait for. But the
        mark changes so slowly that this is nearly the same mark; docs/watermark.md has figures.
        """
        for layer in self:
            assert isinstance(layer, nn.Conv1d)
            past, rest = layer.weight.tensor_split([layer.kernel_size[0] // 2], dim=2)
            folded = torch.cat([past, rest.sum(dim=2, keepdim=True)], dim=2)
            layer.weight = nn.Parameter(folded, requires_grad=False)
            layer.kernel_size, layer.padding = (folded.shape[2],), (0,)


class PerthNetworks(nn.Module):
    """The encoder gives each level's change. A decoder branch gives a weight and a score."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = ConvStack(BINS)
        self.decoder = nn.ModuleDict({name: ConvStack(2) for name in BRANCHES})


def load_networks(path: Path, place: Placement) -> PerthNetworks:
    stored = read_pickle(path).get("model")
    if not isinstance(stored, Mapping):
        raise ConfigError(f"{path.name} holds no named weights")
    tensors = {
        name.replace("encoder.layers.", "encoder.").replace(".conv.", "."): tensor
        for name, tensor in stored.items()
    }
    unused = (".window", ".phase_advance")  # constants of the makers' STFT
    networks: PerthNetworks = load_tensors(PerthNetworks, tensors, path.name, place, unused)
    return networks
