"""Dynamic int8 quantisation of linear layers, for torch on the CPU."""

import torch


def quantise(module: torch.nn.Module) -> None:
    """Replace every linear layer with an `Int8Linear`, in place."""
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if type(child) is torch.nn.Linear:
                setattr(parent, name, Int8Linear(child))


class Int8Linear(torch.nn.Module):
    """An int8 linear layer. Each input row has its own scale, so no request affects another."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.weight, scale = self._quantise(linear.weight.detach())
        self.scale = scale.T
        self.bias = linear.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.reshape(-1, x.shape[-1])
        coarse, scale = self._quantise(rows)
        # A few huge activations would leave the others no bits, so the remainder goes in too.
        fine, fine_scale = self._quantise(rows - coarse * scale)
        first, second = torch._int_mm(torch.cat([coarse, fine]), self.weight.T).chunk(2)
        y = (first * scale + second * fine_scale) * self.scale
        return (y if self.bias is None else y + self.bias).reshape(*x.shape[:-1], -1)

    @staticmethod
    def _quantise(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scale = x.abs().amax(dim=1, keepdim=True).clamp_min(1e-12) / 127
        return (x / scale).round().to(torch.int8), scale
