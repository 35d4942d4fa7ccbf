"""A tiny CosyVoice3. `make test-parity` loads these files, strictly, into the makers' modules."""

import json

import torch
from transformers import Qwen2Config, Qwen2ForCausalLM

from omni_ray.checkpoint import Checkpoint
from omni_ray.models.common.speech.recipe import read_recipe
from omni_ray.models.cosyvoice3.flow import CosyFlow
from omni_ray.models.cosyvoice3.recipe import CosyRecipe
from tests.tiny.common import randomise, write_vocabulary
from tests.tiny.speech import CODES, hift_weights, write_graphs

WIDTH = 32
RECIPE = """\
__set_seed: !apply:torch.manual_seed [7]
sample_rate: 24000
width: 32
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
    {in_channels: 80, channels: 48, pre_lookahead_len: 3}
  decoder: !new:cosyvoice.flow.flow_matching.CausalConditionalCFM
    in_channels: 240
    spk_emb_dim: 80
    cfm_params: !new:omegaconf.DictConfig
      content: {sigma_min: 1e-06, solver: euler, t_scheduler: cosine, training_cfg_rate: 0.2,
                inference_cfg_rate: 0.7}
    estimator: !new:cosyvoice.flow.DiT.dit.DiT
      dim: !ref <width>
      depth: 2
      heads: 2
      dim_head: 32
      ff_mult: 2
      spk_dim: 80
      static_chunk_size: !ref <chunk_size> * <token_mel_ratio>
hift: !new:cosyvoice.hifigan.generator.CausalHiFTGenerator
  base_channels: 16
  sampling_rate: !ref <sample_rate>
  upsample_rates: [8, 5, 3]
  upsample_kernel_sizes: [16, 11, 7]
  source_resblock_kernel_sizes: [7, 7, 11]
  source_resblock_dilation_sizes: [[1, 3, 5], [1, 3, 5], [1, 3, 5]]
  f0_predictor: !new:cosyvoice.hifigan.f0_predictor.CausalConvRNNF0Predictor {cond_channels: 24}
"""


def recipe_of(folder):
    return read_recipe(Checkpoint.locate(str(folder)), "cosyvoice3.yaml", CosyRecipe)


def write_cosyvoice3(folder, vocabulary=0):
    """The makers' code runs only with a `vocabulary` of the real size."""
    (folder / "cosyvoice3.yaml").write_text(RECIPE)
    (text := folder / "CosyVoice-BlankEN").mkdir()
    ordinary = write_vocabulary(text, vocabulary)
    controls = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
    added = {ordinary + n: {"content": name, "special": True} for n, name in enumerate(controls)}
    settings = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
    (text / "tokenizer_config.json").write_text(json.dumps(settings))
    config = Qwen2Config(
        vocab_size=ordinary + 300,
        hidden_size=WIDTH,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    qwen = randomise(Qwen2ForCausalLM(config))
    qwen.save_pretrained(text)
    rng = torch.Generator().manual_seed(1)
    head = torch.randn(CODES + 200, WIDTH, generator=rng) * 0.5
    head[CODES:] *= 1.25  # so that it stops soon after it may
    torch.save(
        {f"llm.model.{name}": tensor for name, tensor in qwen.state_dict().items()}
        | {"speech_embedding.weight": torch.randn(head.shape, generator=rng)}
        | {"llm_decoder.weight": head},
        folder / "llm.pt",
    )
    recipe = recipe_of(folder)
    rope = {"decoder.estimator.rotary_embed.inv_freq": 10_000 ** -(torch.arange(0, 32, 2) / 32)}
    torch.save(randomise(CosyFlow(recipe.flow), 2).state_dict() | rope, folder / "flow.pt")
    weights = hift_weights(recipe.hift, causal=True)
    torch.save({f"generator.{name}": w for name, w in weights.items()}, folder / "hift.pt")
    write_graphs(folder, "speech_tokenizer_v3.onnx")
    return folder
