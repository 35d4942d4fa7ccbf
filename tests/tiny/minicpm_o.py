"""A tiny MiniCPM-o 4.5. `make test-parity` loads these files strictly into the makers' modules."""

import json

import torch
from safetensors.torch import save_file

from benchmarks.gpu_check.checkpoints.minicpm_o import FLOWS, HIFTS, TINY, write_configs
from omni_ray.models.minicpm_o import llm
from omni_ray.models.minicpm_o.audio_encoder import StreamingWhisper
from omni_ray.models.minicpm_o.flow import MiniFlow
from omni_ray.models.minicpm_o.layout import ASSETS
from omni_ray.models.minicpm_o.speech_lm import MiniSpeechLm
from omni_ray.models.minicpm_o.vision_encoder import VisionEncoder
from omni_ray.models.minicpm_o.weights import Projector
from tests.tiny.common import printable, randomise
from tests.tiny.speech import ANNA, CODES, hift_weights

MINI_OPTIONS = {"precision": "float32", "duplex_first_listens": 0, "duplex_context": 256}
# One channel says whether a row is a token (1) or audio (-1). These weights on it let the model
# listen, speak and stop by turns.
BIASES = {"<|listen|>": -2.2, "<|chunk_eos|>": 3.5, "<|turn_eos|>": 3, "<|tts_eos|>": 0}
CONFIG = TINY
NARROW = FLOWS["tiny"]["dit"]
WIDE = "mlp_ratio: 1.0, depth: 2, num_heads: 8, head_dim: 64, hidden_size: 512"


@torch.no_grad()
def write_minicpm_o(folder, dit=NARROW):
    """The makers' flow runs only if the `dit` is WIDE."""
    tokenizer, layout = write_configs(folder, "tiny", dit=dit)
    assets = folder / ASSETS
    (folder / "assets/HT_ref_audio.wav").write_bytes(ANNA)
    torch.save(hift_weights(HIFTS["tiny"], causal=False), assets / "hift.pt")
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
