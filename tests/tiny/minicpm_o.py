"""A tiny MiniCPM-o 4.5. `make test-parity` loads these files strictly into the makers' modules."""

import json

import torch
from safetensors.torch import save_file

from omni_ray.checkpoint import Checkpoint
from omni_ray.models.common.speech.shapes import HiftShape, PitchShape
from omni_ray.models.minicpm_o import llm
from omni_ray.models.minicpm_o.audio_encoder import StreamingWhisper
from omni_ray.models.minicpm_o.flow import MiniFlow
from omni_ray.models.minicpm_o.layout import MiniLayout
from omni_ray.models.minicpm_o.speech_lm import MiniSpeechLm
from omni_ray.models.minicpm_o.vision_encoder import VisionEncoder
from omni_ray.models.minicpm_o.weights import Projector
from tests.tiny.common import VOCABULARY, printable, randomise, write_tokenizer
from tests.tiny.speech import ANNA, CODES, hift_weights, write_graphs

MINI_OPTIONS = {"precision": "float32", "duplex_first_listens": 0, "duplex_context": 256}
NAMES = (
    "<image> </image> <slice> </slice> <image_id> </image_id> <unit> </unit> <|audio|> <unk> "
    "<|tts_bos|> <|tts_eos|> <|tts_pad|> <|listen|> <|speak|> <|turn_eos|> <|chunk_eos|> "
    "<|chunk_tts_eos|>"
)
# One channel says whether a row is a token (1) or audio (-1). These weights on it let the model
# listen, speak and stop by turns.
BIASES = {"<|listen|>": -2.2, "<|chunk_eos|>": 3.5, "<|turn_eos|>": 3, "<|tts_eos|>": 0}
TEMPLATE = """\
{%- for message in messages %}
{{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}
{%- if enable_thinking is false %}{{ 'thought\\n' }}{% endif %}
{%- if use_tts_template %}<|tts_bos|>{% endif %}
{%- endif %}"""
LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
CONFIG = {
    "model_type": "minicpmo",
    "version": "4.5",
    "auto_map": {"AutoConfig": "configuration_minicpmo.MiniCPMOConfig"},
    **LAYERS,
    "hidden_size": 128,
    "head_dim": 16,
    "num_key_value_heads": 1,
    "vocab_size": VOCABULARY,
    "rope_theta": 1_000_000,
    "rope_scaling": None,
    "tie_word_embeddings": False,
    "query_num": 4,
    "drop_vision_last_layer": False,
    "slice_config": {"max_slice_nums": 1, "scale_resolution": 56},
    "vision_config": {**LAYERS, "hidden_size": 32, "image_size": 140, "patch_size": 14},
    "audio_config": {
        "d_model": 32,
        "encoder_layers": 2,
        "encoder_attention_heads": 2,
        "encoder_ffn_dim": 128,
    },
    "tts_config": {
        **LAYERS,
        "llm_dim": 128,
        "hidden_size": 32,
        "num_key_value_heads": 2,
        "num_audio_tokens": CODES + 1,
        "num_text_tokens": VOCABULARY,
        "audio_bos_token_id": 380,
        "text_eos_token_id": 381,
        "normalize_projected_hidden": True,
        "attention_type": "full_attention",
    },
}
FLOW = """\
flow: !new:cosyvoice2.flow.flow.CausalMaskedDiffWithXvec
  input_size: 32
  vocab_size: 6561
  encoder: !new:cosyvoice2.transformer.upsample_encoder_v2.UpsampleConformerEncoderV2
    {input_size: 32, output_size: 32, num_blocks: 2, num_up_blocks: 1, linear_units: 48}
  decoder: !new:cosyvoice2.flow.flow_matching.CausalConditionalCFM
    estimator: !new:cosyvoice2.flow.decoder_dit.DiT
      {in_channels: 320, out_channels: 80, mlp_ratio: 1.0, %s}
"""
NARROW = "depth: 1, num_heads: 2, head_dim: 8, hidden_size: 24"
WIDE = "depth: 2, num_heads: 8, head_dim: 64, hidden_size: 512"
SMALL_HIFT = HiftShape(base_channels=16, f0_predictor=PitchShape(cond_channels=24))


@torch.no_grad()
def write_minicpm_o(folder, dit=NARROW):
    """The makers' flow runs only if the `dit` is WIDE."""
    tokenizer = write_tokenizer(folder, dict(enumerate(NAMES.split(), 32)))
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    del settings["extra_special_tokens"]
    settings |= {
        "tokenizer_class": "MiniCPMOTokenizerFast",
        "auto_map": {"AutoTokenizer": ["tokenization_minicpmo_fast.MiniCPMOTokenizerFast", None]},
        "unk_token": "<unk>",
        "chat_template": TEMPLATE,
        "bad_token_ids": tokenizer.encode("xyz"),
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text(json.dumps(CONFIG))
    (assets := folder / "assets/token2wav").mkdir(parents=True)
    (folder / "assets/HT_ref_audio.wav").write_bytes(ANNA)
    (assets / "flow.yaml").write_text(FLOW % dit)
    (assets / "flow.pt").touch()
    torch.save(hift_weights(SMALL_HIFT, causal=False), assets / "hift.pt")
    write_graphs(assets, "speech_tokenizer_v2_25hz.onnx")
    layout = MiniLayout(Checkpoint.locate(str(folder)))
    torch.save(randomise(MiniFlow(layout.flow), 4).state_dict(), assets / "flow.pt")

    thinker, talker = (
        randomise(llm.build(CONFIG), 5),
        randomise(MiniSpeechLm(layout.config.tts_config)),
    )
    whisper, head = randomise(StreamingWhisper(layout.config), 6), thinker.lm_head.weight
    head *= 1.5 * printable(tokenizer)[:, None]
    head[:, 0], thinker.model.embed_tokens.weight[:, 0], thinker.model.norm.weight[0] = 0, 2, 1
    for layer in thinker.model.layers:
        layer.self_attn.o_proj.weight[0] = layer.mlp.down_proj.weight[0] = 0
    audio = whisper.audio_projection_layer.linear2
    audio.weight[0], audio.bias[0] = 0, -2
    for name, bias in BIASES.items():
        head[tokenizer.convert_tokens_to_ids(name), 0] = bias
    lengths = talker.head_code[0].parametrizations.weight.original0
    lengths.fill_(2)[CODES] = 5
    talker.projector_spk = Projector(128, 32)
    parts = {
        "": [whisper, randomise(VisionEncoder(layout.config), 7)],
        "llm.": [thinker],
        "tts.": [talker],
    }
    homes = {}
    for number, (prefix, modules) in enumerate(parts.items(), 1):
        tensors = {prefix + n: t for module in modules for n, t in module.state_dict().items()}
        save_file(
            tensors,
            folder / (shard := f"model-0000{number}-of-00003.safetensors"),
            {"format": "pt"},
        )
        homes |= dict.fromkeys(tensors, shard)
    index = {"metadata": {}, "weight_map": homes}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return folder
