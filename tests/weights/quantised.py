"""Rewrites a tiny checkpoint in FP8, as each tool stores it."""

import json
import shutil

import torch
from safetensors.torch import load_file, save_file

FP8 = torch.float8_e4m3fn
BLOCK = [24, 48]  # which leaves partial blocks


def compressed_tensors(**weights):
    group = {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float", **weights}}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


# Each tool's config, its name for the scales, and the part of a weight that shares one.
SCHEMES = {
    "blocks": ({"quant_method": "fp8", "weight_block_size": BLOCK}, "_scale_inv", "block"),
    "ct-block": (compressed_tensors(strategy="block", block_structure=BLOCK), "_scale", "block"),
    "ct-channel": (compressed_tensors(strategy="channel"), "_scale", "row"),
    "fbgemm": ({"quant_method": "fbgemm_fp8"}, "_scale", "row"),
    "modelopt": ({"quantization": {"quant_algo": "FP8"}}, "_scale", "tensor"),
}


def describe(folder, settings):
    if "quantization" in settings:
        (folder / "hf_quant_config.json").write_text(json.dumps(settings))
    else:
        edit_config(folder, quantization_config=settings)


def edit_config(folder, **values):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def read_tensors(folder):
    return {k: v for file in folder.glob("*.safetensors") for k, v in load_file(file).items()}


def copy_with(source, folder, tensors):
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    save_file(tensors, folder / "model.safetensors")
    return folder


def quantise(weight, unit):
    """FP8 values, their scales, and the weight that the two stand for. One block at a time."""
    rows, columns = {"block": BLOCK, "row": (1, weight.shape[1]), "tensor": weight.shape}[unit]
    values, rounded, scales = torch.empty(weight.shape), torch.empty(weight.shape), []
    for top in range(0, weight.shape[0], rows):
        scales.append([])
        for left in range(0, weight.shape[1], columns):
            where = slice(top, top + rows), slice(left, left + columns)
            scales[-1].append(scale := weight[where].abs().max().clamp_min(1e-6) / 448)
            values[where] = (weight[where] / scale).to(FP8).float()
            rounded[where] = values[where] * scale
    scales = torch.tensor(scales)
    return values.to(FP8), scales.squeeze() if unit == "tensor" else scales, rounded


def write_fp8(source, folder, scheme, chosen=lambda name: ".layers." in name):
    """An FP8 checkpoint, and a float32 one with the same values."""
    settings, suffix, unit = SCHEMES[scheme]
    plain = read_tensors(source)
    stored = dict(plain)
    for name, weight in plain.items():
        if weight.ndim == 2 and name.endswith(".weight") and chosen(name):
            stored[name], stored[name + suffix], plain[name] = quantise(weight, unit)
            stored[name.replace(".weight", ".input_scale")] = torch.ones(())
    describe(fp8 := copy_with(source, folder / "fp8", stored), settings)
    return fp8, copy_with(source, folder / "plain", plain)
