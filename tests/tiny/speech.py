"""The parts that CosyVoice3's and MiniCPM-o's checkpoints have in common, and voices to clone."""

import base64
import re

import torch

from benchmarks.gpu_check.checkpoints.speech import CODES as CODES
from omni_ray.models.common.speech.hift import Hift
from tests.support import sound_file
from tests.tiny.common import randomise
from tests.tiny.requests import sound

NORMED = re.compile(r"(conv_pre|conv_post|ups\.\d|.*convs\d\.\d|.*condnet\.\d)\.weight")
ANNA, BORIS = (sound_file(sound(samples), 16_000) for samples in (20_500, 41_000))


def cloning(clip, text="What the clip says."):
    return {"ref_audio": base64.b64encode(clip).decode(), "ref_text": text}


def as_normed(
    tensors,
    pattern,
    names=("parametrizations.weight.original0", "parametrizations.weight.original1"),
):
    """As torch stores a weight norm. The direction's length is not the weight's."""
    stored = {}
    for name, tensor in tensors.items():
        if pattern.fullmatch(name):
            length, direction = (name.removesuffix("weight") + ending for ending in names)
            stored[length], stored[direction] = torch.norm_except_dim(tensor, 2, 0), 3 * tensor
        else:
            stored[name] = tensor
    return stored


@torch.no_grad()
def hift_weights(shape, causal):
    """Scaled so that only some frames are voiced, and the audio is neither faint nor cut."""
    hift = randomise(Hift(shape, causal), 3)
    for name, parameter in hift.named_parameters():
        if name.endswith("alpha"):
            parameter += 1
        elif "convs2" in name:
            parameter *= 0.2
    hift.conv_pre.weight *= 0.3
    hift.conv_post.weight *= 0.5
    hift.f0_predictor.classifier.weight *= 60
    hift.m_source["l_linear"].weight *= 5
    return as_normed(hift.state_dict(), NORMED)
