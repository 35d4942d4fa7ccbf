"""Checkpoints in each family's real layout, at full or tiny size, with random weights.

Speed does not depend on the values of weights, so full size gives true timings. The tests build
their own tiny checkpoints from the same tokenizers and configs.
"""

from typing import Literal

Size = Literal["full", "tiny"]
