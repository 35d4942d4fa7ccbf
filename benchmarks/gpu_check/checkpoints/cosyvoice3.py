"""Fun-CosyVoice3-0.5B."""

import json
from pathlib import Path
from string import Template
from typing import Any

import torch
from transformers import Qwen2Config

from benchmarks.gpu_check.checkpoints import Size
from benchmarks.gpu_check.checkpoints.speech import CODES, HIFT_GAINS, write_graphs
from benchmarks.gpu_check.checkpoints.tokenizers import ORDINARY, write_vocabulary
from benchmarks.gpu_check.checkpoints.weights import RandomWeights
from omni_ray.checkpoint import Checkpoint
from omni_ray.models.common.speech.hift import Hift
from omni_ray.models.common.speech.recipe import read_recipe
from omni_ray.models.cosyvoice3.flow import CosyFlow
from omni_ray.models.cosyvoice3.lm import CosySpeechLm
from omni_ray.models.cosyvoice3.recipe import CosyRecipe

LM: dict[Size, dict[str, Any]] = {
    "full": {
        "hidden_size": 896,
        "intermediate_size": 4864,
        "num_hidden_layers": 24,
        "num_attention_heads": 14,
    },
    "tiny": {
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    },
}
VOCODER: dict[Size, dict[str, int]] = {
    "full": {
        "lookahead": 1024,
        "dit": 1024,
        "depth": 22,
        "heads": 16,
        "head": 64,
        "hift": 512,
        "pitch": 512,
    },
    "tiny": {
        "lookahead": 48,
        "dit": 32,
        "depth": 2,
        "heads": 2,
        "head": 32,
        "hift": 16,
        "pitch": 24,
    },
}
RECIPE = Template("""\
__set_seed: !apply:torch.manual_seed [7]
sample_rate: 24000
width: $width
chunk_size: 25
token_mel_ratio: 2
qwen_pretrain_path: ''
allowed_special: all
get_tokenizer: !name:cosyvoice.tokenizer.tokenizer.get_qwen_tokenizer
  {token_path: !ref <qwen_pretrain_path>, skip_special_tokens: true, version: cosyvoice3}
feat_extractor: !name:matcha.utils.audio.mel_spectrogram
  {n_fft: 1920, num_mels: 80, sampling_rate: !ref <sample_rate>, hop_size: 480, win_size: 1920,
   fmin: 0, fmax: null, center: false}
llm: !new:cosyvoice.llm.llm.CosyVoice3LM
  llm_input_size: !ref <width>
  llm_output_size: !ref <width>
  speech_token_size: 6561
  llm: !new:cosyvoice.llm.llm.Qwen2Encoder {pretrain_path: !ref <qwen_pretrain_path>}
  sampling: !name:cosyvoice.utils.common.ras_sampling {top_p: 0.8, top_k: 25}
flow: !new:cosyvoice.flow.flow.CausalMaskedDiffWithDiT
  input_size: 80
  spk_embed_dim: 192
  vocab_size: 6561
  token_mel_ratio: !ref <token_mel_ratio>
  pre_lookahead_layer: !new:cosyvoice.transformer.upsample_encoder.PreLookaheadLayer
    {in_channels: 80, channels: $lookahead, pre_lookahead_len: 3}
  decoder: !new:cosyvoice.flow.flow_matching.CausalConditionalCFM
    in_channels: 240
    spk_emb_dim: 80
    cfm_params: !new:omegaconf.DictConfig
      content: {sigma_min: 1e-06, solver: euler, t_scheduler: cosine, training_cfg_rate: 0.2,
                inference_cfg_rate: 0.7}
    estimator: !new:cosyvoice.flow.DiT.dit.DiT
      dim: $dit
      depth: $depth
      heads: $heads
      dim_head: $head
      ff_mult: 2
      spk_dim: 80
      static_chunk_size: !ref <chunk_size> * <token_mel_ratio>
hift: !new:cosyvoice.hifigan.generator.CausalHiFTGenerator
  base_channels: $hift
  sampling_rate: !ref <sample_rate>
  upsample_rates: [8, 5, 3]
  upsample_kernel_sizes: [16, 11, 7]
  source_resblock_kernel_sizes: [7, 7, 11]
  source_resblock_dilation_sizes: [[1, 3, 5], [1, 3, 5], [1, 3, 5]]
  f0_predictor: !new:cosyvoice.hifigan.f0_predictor.CausalConvRNNF0Predictor {cond_channels: $pitch}
""")


def recipe_of(folder: Path) -> CosyRecipe:
    return read_recipe(Checkpoint.locate(str(folder)), "cosyvoice3.yaml", CosyRecipe)


def write_configs(folder: Path, size: Size, vocabulary: int) -> Any:
    """Write all but the pickles. Returns the config of the LM's Qwen2."""
    recipe = RECIPE.substitute(VOCODER[size], width=LM[size]["hidden_size"])
    (folder / "cosyvoice3.yaml").write_text(recipe)
    (text := folder / "CosyVoice-BlankEN").mkdir()
    ordinary = write_vocabulary(text, vocabulary)
    controls = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
    added = {ordinary + n: {"content": name, "special": True} for n, name in enumerate(controls)}
    settings = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
    (text / "tokenizer_config.json").write_text(json.dumps(settings))
    shared = {"vocab_size": ordinary + 300, "num_key_value_heads": 2, "tie_word_embeddings": True}
    config = Qwen2Config.from_dict(LM[size] | shared)
    config.save_pretrained(text)
    write_graphs(folder, "speech_tokenizer_v3.onnx")
    return config


def write(folder: Path, size: Size, device: torch.device) -> Checkpoint:
    config, recipe = write_configs(folder, size, ORDINARY[size]), recipe_of(folder)
    weights = RandomWeights(device, {"llm_decoder.weight": CODES}, HIFT_GAINS)
    weights.write_pickle(folder / "llm.pt", lambda: CosySpeechLm(config.to_dict(), recipe.llm))
    weights.write_pickle(folder / "flow.pt", lambda: CosyFlow(recipe.flow))
    weights.write_pickle(folder / "hift.pt", lambda: Hift(recipe.hift, causal=True))
    return Checkpoint.locate(str(folder))
