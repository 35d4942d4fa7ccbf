"""What we read of cosyvoice3.yaml. A `Literal` is a value that our code takes for granted."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from omni_ray.config import Count
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE, HiftShape

LONGEST_HOP = 4  # blocks


class Redraws(BaseModel):
    top_p: float = 0.8
    top_k: Count = 25
    win_size: Count = 10
    tau_r: float = 0.1


class Lm(BaseModel):
    kind: Literal["CosyVoice3LM"]
    speech_token_size: Count
    mix_ratio: tuple[Count, Count] = (5, 15)
    sampling: Redraws = Redraws()


class DitShape(BaseModel):
    kind: Literal["DiT"]
    dim: Count
    depth: Count
    heads: Count
    dim_head: Count
    ff_mult: Count
    static_chunk_size: Count = 50


class Guidance(BaseModel):
    t_scheduler: Literal["cosine"]
    inference_cfg_rate: float


class Solver(BaseModel):
    content: Guidance


class Decoder(BaseModel):
    cfm_params: Solver
    estimator: DitShape


class LookaheadShape(BaseModel):
    channels: Count
    pre_lookahead_len: Literal[3]


class FlowShape(BaseModel):
    kind: Literal["CausalMaskedDiffWithDiT"]
    input_size: Literal[80]
    spk_embed_dim: Count
    vocab_size: Count
    token_mel_ratio: Literal[2]
    pre_lookahead_layer: LookaheadShape
    decoder: Decoder


class CausalHiftShape(HiftShape):
    kind: Literal["CausalHiFTGenerator"]


class Mel(BaseModel):
    n_fft: Literal[1920] = 1920
    hop_size: Literal[480] = 480
    fmin: Literal[0] = 0
    fmax: float | None = None


class Recipe(BaseModel):
    llm: Lm
    flow: FlowShape
    hift: CausalHiftShape
    feat_extractor: Mel

    def hops(self, prompt: int) -> Iterator[int]:
        """How many of a segment's codes have been made audible after each streamed step.

        Each step ends with a block of the flow's attention, whose first codes are the prompt's.
        """
        block = self.flow.decoder.estimator.static_chunk_size // FRAMES_PER_CODE
        done, blocks = -prompt % block, 1
        while True:
            yield (done := done + blocks * block)
            blocks = min(2 * blocks, LONGEST_HOP)
