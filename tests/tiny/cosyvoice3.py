"""A tiny CosyVoice3. `make test-parity` loads these files, strictly, into the makers' modules."""

import torch
from transformers import Qwen2ForCausalLM

from benchmarks.gpu_check.checkpoints.cosyvoice3 import recipe_of, write_configs
from omni_ray.models.cosyvoice3.flow import CosyFlow
from tests.tiny.common import randomise
from tests.tiny.speech import CODES, hift_weights


def write_cosyvoice3(folder, vocabulary=0):
    """The makers' code runs only with a `vocabulary` of the real size."""
    config = write_configs(folder, "tiny", vocabulary)
    qwen = randomise(Qwen2ForCausalLM(config))
    qwen.save_pretrained(folder / "CosyVoice-BlankEN")
    rng = torch.Generator().manual_seed(1)
    head = torch.randn(CODES + 200, config.hidden_size, generator=rng) * 0.5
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
    return folder
