"""How a flow matching vocoder runs on its device: precision, batching and CUDA graphs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from omni_ray.errors import StageFailed
from omni_ray.models.common.speech.shapes import GPU_PRECISION, VocoderPrecision
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.device import DTYPES, Placement, as_array


@dataclass(frozen=True)
class Execution:
    place: Placement  # in float32, as all but the DiT is
    dit_dtype: torch.dtype = torch.float32
    max_batch: int = 1
    graphs: bool = False

    @classmethod
    def of(
        cls,
        runtime: Runtime,
        precision: VocoderPrecision | None,
        graphs: bool | None,
        max_batch: int,
    ) -> "Execution":
        """A CPU does not batch: one stream fills its cores, and alone it always rounds alike."""
        place = Placement.of(runtime, "float32")
        if not place.on_gpu:
            return cls(place, DTYPES[precision or "float32"])
        return cls(place, DTYPES[precision or GPU_PRECISION], max_batch, graphs is not False)

    def to_host(self, clips: Sequence[Tensor]) -> list[Array]:
        """A batch's audio, in one blocking copy."""
        audio = as_array(torch.cat(list(clips)))
        if not np.isfinite(audio).all():
            hint = "; float16 may have overflowed, so set vocoder_precision to bfloat16"
            hint = hint if self.dit_dtype == torch.float16 else ""
            raise StageFailed(f"the vocoder's audio is not finite{hint}")
        return np.split(audio, np.cumsum([len(clip) for clip in clips])[:-1])
