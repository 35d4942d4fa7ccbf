"""The speech stack's sizes and its `voice` option. The gateway imports these, so no torch."""

from typing import Literal

from pydantic import BaseModel

from omni_ray.config import Count, Name, Settings
from omni_ray.errors import ConfigError, OmniError
from omni_ray.local_only import users_path
from omni_ray.media.samples import check_clip
from omni_ray.stages import Sample

SAMPLE_RATE = 24_000
MEL_BINS, MEL_HOP = 80, 480
FRAMES_PER_CODE, CODES_PER_SECOND = 2, 25
LOOKAHEAD = 3  # codes
SOLVER_STEPS = 10
# A vocoder's batch holds a solver step's keys and values in this much, and its activations in less.
KV_WORKSPACE_BYTES = 2**30
VocoderPrecision = Literal["float32", "bfloat16", "float16"]
GPU_PRECISION: VocoderPrecision = "float16"  # the default for a flow's DiT


def dit_cache_bytes(depth: int, inner: int, itemsize: int) -> int:
    """A mel frame's keys and values, for each layer and solver step, with and without guidance."""
    return SOLVER_STEPS * depth * 2 * 2 * inner * itemsize


class PitchShape(BaseModel):
    cond_channels: Count = 512


class HiftShape(BaseModel):
    """HiFT's hyperparameters, under the makers' names."""

    base_channels: Count = 512
    nb_harmonics: Count = 8
    sampling_rate: Literal[24_000] = 24_000
    nsf_alpha: float = 0.1
    nsf_sigma: float = 0.003
    nsf_voiced_threshold: float = 10
    upsample_rates: tuple[Literal[8], Literal[5], Literal[3]] = (8, 5, 3)
    upsample_kernel_sizes: tuple[Count, Count, Count] = (16, 11, 7)
    resblock_kernel_sizes: tuple[Count, ...] = (3, 7, 11)
    resblock_dilation_sizes: tuple[tuple[Count, ...], ...] = ((1, 3, 5),) * 3
    source_resblock_kernel_sizes: tuple[Count, Count, Count] = (7, 7, 11)
    source_resblock_dilation_sizes: tuple[tuple[Count, ...], ...] = ((1, 3, 5),) * 3
    lrelu_slope: float = 0.1
    audio_limit: float = 0.99
    conv_pre_look_right: Literal[4] = 4
    f0_predictor: PitchShape = PitchShape()


class VoiceOption(Settings):
    """A config's default voice: a reference clip's path, and its transcript."""

    audio: Name
    text: str = ""

    def sample(self, where: str) -> Sample:
        try:
            check_clip(clip := users_path(self.audio).read_bytes())
        except (OSError, OmniError) as error:
            raise ConfigError(f"{where}.voice.audio: {error}") from None
        return Sample(clip, self.text.strip())
