"""AudioSeal at its real size, with random weights: they mark audio, and detect nothing."""

import os
import re

import numpy as np
import torch

from tests.tiny.speech import as_normed

os.environ["NO_TORCH_COMPILE"] = "1"


def write_audioseal(folder):
    """In a layout that AudioSeal's own loader takes, with the training's settings as objects."""
    from audioseal import builder, loader  # which the vLLM tests' environment lacks
    from omegaconf import OmegaConf

    for part, card, kind, create in [
        ("generator", "wm", builder.AudioSealWMConfig, builder.create_generator),
        ("detector", "detector", builder.AudioSealDetectorConfig, builder.create_detector),
    ]:
        settings = loader.load_local_model_config(f"audioseal_{card}_streaming")
        settings._metadata.resolver_cache["now"]["%Y"] = "2024"  # as Hydra leaves it
        torch.manual_seed(0)
        model = create(loader.AudioSeal.parse_config(OmegaConf.to_container(settings), kind))
        weights = {name.replace(".inner_conv", ""): w for name, w in model.state_dict().items()}
        stored = as_normed(weights, re.compile(r".*\.conv(tr)?\.weight"), ("weight_g", "weight_v"))
        torch.save({"model": stored, "xp.cfg": settings}, folder / f"{part}_streaming.pth")
    return folder


class Reference:
    """Loaded by AudioSeal itself, and given a whole clip."""

    def __init__(self, folder, part="generator"):
        from audioseal import AudioSeal

        self.model = getattr(AudioSeal, f"load_{part}")(
            str(folder / f"{part}_streaming.pth")
        ).eval()

    @torch.no_grad()
    def marked(self, audio, message):
        bits = torch.tensor([[message >> n & 1 for n in reversed(range(16))]])
        clip = torch.tensor(np.asarray(audio, np.float32))[None, None]
        return self.model(clip, message=bits)[0, 0].numpy()
