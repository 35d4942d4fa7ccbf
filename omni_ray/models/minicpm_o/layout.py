"""The schemas of the checkpoint's configs, and its files. Our code supports only the `Literal`s."""

from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Count, explain
from omni_ray.errors import ConfigError
from omni_ray.models.common.speech.recipe import read_recipe
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE, dit_cache_bytes

ROWS_PER_SECOND = 10  # of audio embeddings
DEFAULT_VOICE = "assets/HT_ref_audio.wav"
ASSETS = "assets/token2wav/"
TOKENIZER, SPEAKER, FLOW = "speech_tokenizer_v2_25hz.onnx", "campplus.onnx", "flow.pt"
COMMON = frozenset({TOKENIZER, SPEAKER, FLOW, "flow.yaml", "hift.pt"})
# Each published set, and its HiFT. The later set's hift.pt is of another kind.
ASSET_SETS = {COMMON: "hift.pt", COMMON | {"config.yaml", "hift_original.pt"}: "hift_original.pt"}
MODEL_FILES = (".pt", ".pth", ".onnx", ".yaml", ".safetensors")


class TtsShape(BaseModel):
    llm_dim: Count
    hidden_size: Count = 768
    intermediate_size: Count = 3072
    num_attention_heads: Count = 12
    num_key_value_heads: Count = 12
    num_hidden_layers: Count = 20
    max_position_embeddings: Count = 4096
    num_audio_tokens: Count
    num_text_tokens: Count
    audio_bos_token_id: int
    text_eos_token_id: int
    num_vq: Literal[1] = 1
    backbone_model: Literal["llama"] = "llama"
    projector_type: Literal["mlp"] = "mlp"
    normalize_projected_hidden: Literal[True] = True
    attention_type: Literal["full_attention", "sliding_recompute"] = "sliding_recompute"


class Slicing(BaseModel):
    scale_resolution: Count = 448


class MiniConfig(BaseModel):
    hidden_size: Count
    query_num: Count = 64
    use_image_id: bool = True
    drop_vision_last_layer: bool = True
    audio_pool_step: Literal[5] = 5
    audio_chunk_length: Literal[1] = 1
    slice_config: Slicing = Slicing()
    audio_config: dict[str, Any]
    vision_config: dict[str, Any]
    tts_config: TtsShape


class ConformerShape(BaseModel):
    kind: Literal["UpsampleConformerEncoderV2"]
    output_size: Count = 256
    num_blocks: Count = 6
    num_up_blocks: Count = 4
    attention_heads: Count = 4
    linear_units: Count = 2048
    pre_lookahead_len: Literal[3] = 3
    up_stride: Literal[2] = 2
    normalize_before: Literal[True] = True
    activation_type: Literal["swish"] = "swish"


class MiniDitShape(BaseModel):
    kind: Literal["DiT"]
    hidden_size: Count = 256
    depth: Count = 28
    num_heads: Count = 8
    head_dim: Count = 64
    mlp_ratio: float = 4


class MiniCfmShape(BaseModel):
    inference_cfg_rate: float = 0.7
    estimator: MiniDitShape


class MiniFlowShape(BaseModel):
    kind: Literal["CausalMaskedDiffWithXvec"]
    input_size: Count = 512
    spk_embed_dim: Count = 192
    vocab_size: Count
    encoder: ConformerShape
    decoder: MiniCfmShape

    def cache_bytes_per_frame(self, itemsize: int) -> int:
        """A stream keeps as many frames as its voice has, and 100 more. `itemsize` is the DiT's."""
        dit, encoder = self.decoder.estimator, self.encoder
        layers = encoder.num_blocks / FRAMES_PER_CODE + encoder.num_up_blocks
        conformer = int(layers * 2 * encoder.output_size * 4)  # always in float32
        return dit_cache_bytes(dit.depth, dit.num_heads * dit.head_dim, itemsize) + conformer


class _FlowRecipe(BaseModel):
    flow: MiniFlowShape


class MiniLayout:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        config = checkpoint.json("config.json")
        if str(version := config.get("version", 4.5)) != "4.5":
            raise ConfigError(f"'{checkpoint.name}' is MiniCPM-o {version}, and only 4.5 is served")
        try:
            self.config = MiniConfig.model_validate(config)
        except ValidationError as error:
            raise ConfigError(explain(error, f"config.json of '{checkpoint.name}'")) from None
        assets = (file.removeprefix(ASSETS) for file in checkpoint.files if file.startswith(ASSETS))
        found = frozenset(file for file in assets if file.endswith(MODEL_FILES))
        if found not in ASSET_SETS:
            nearest = min(ASSET_SETS, key=lambda known: len(known ^ found))
            diff = {"lacks": nearest - found, "also has": found - nearest}
            how = "; ".join(f"{verb} {', '.join(sorted(f))}" for verb, f in diff.items() if f)
            raise ConfigError(f"{ASSETS} of '{checkpoint.name}' is no set that we know: it {how}")
        self.hift = ASSET_SETS[found]
        self.assets = [ASSETS + file for file in (TOKENIZER, SPEAKER, FLOW, self.hift)]
        self.flow = read_recipe(checkpoint, f"{ASSETS}flow.yaml", _FlowRecipe).flow
