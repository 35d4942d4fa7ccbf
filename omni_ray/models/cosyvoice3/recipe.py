"""The schema of cosyvoice3.yaml, a class for each node. Our code supports only the `Literal`s."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from omni_ray.config import Count
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE, HiftShape, dit_cache_bytes

LONGEST_HOP = 4  # attention blocks


class RepetitionAwareSampling(BaseModel):
    top_p: float = 0.8
    top_k: Count = 25
    win_size: Count = 10
    tau_r: float = 0.1


class CosyLmShape(BaseModel):
    kind: Literal["CosyVoice3LM"]
    speech_token_size: Count
    mix_ratio: tuple[Count, Count] = (5, 15)  # text tokens, then codes, when they interleave
    sampling: RepetitionAwareSampling = RepetitionAwareSampling()


class CosyDitShape(BaseModel):
    kind: Literal["DiT"]
    dim: Count
    depth: Count
    heads: Count
    dim_head: Count
    ff_mult: Count
    static_chunk_size: Count = 50


class CfmParams(BaseModel):
    t_scheduler: Literal["cosine"]
    inference_cfg_rate: float


class CfmParamsNode(BaseModel):
    content: CfmParams


class CosyCfmShape(BaseModel):
    cfm_params: CfmParamsNode
    estimator: CosyDitShape


class LookaheadShape(BaseModel):
    channels: Count
    pre_lookahead_len: Literal[3]


class CosyFlowShape(BaseModel):
    kind: Literal["CausalMaskedDiffWithDiT"]
    input_size: Literal[80]
    spk_embed_dim: Count
    vocab_size: Count
    token_mel_ratio: Literal[2]
    pre_lookahead_layer: LookaheadShape
    decoder: CosyCfmShape

    def cache_bytes_per_frame(self, itemsize: int) -> int:
        """Streams share their voice's frames. One that gets no room recomputes its own."""
        dit = self.decoder.estimator
        return dit_cache_bytes(dit.depth, dit.heads * dit.dim_head, itemsize)


class CausalHiftShape(HiftShape):
    kind: Literal["CausalHiFTGenerator"]


class MelShape(BaseModel):
    n_fft: Literal[1920] = 1920
    hop_size: Literal[480] = 480
    fmin: Literal[0] = 0
    fmax: float | None = None


class CosyRecipe(BaseModel):
    llm: CosyLmShape
    flow: CosyFlowShape
    hift: CausalHiftShape
    feat_extractor: MelShape

    def hops(self, prompt: int) -> Iterator[int]:
        """The streaming schedule: how many of a segment's codes are decoded after each hop."""
        # A hop ends with a block of the flow's attention. Blocks count the `prompt` codes too.
        block = self.flow.decoder.estimator.static_chunk_size // FRAMES_PER_CODE
        done, blocks = -prompt % block, 1
        while True:
            done += blocks * block
            yield done
            blocks = min(2 * blocks, LONGEST_HOP)
