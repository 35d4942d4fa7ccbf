"""The files of a chat LLM that can be opened, though not loaded."""

import numpy as np
from safetensors.numpy import save

from omni_ray.config import Args
from omni_ray.models import open_models

NAME, WEIGHTS = "acme/llm", "model.safetensors"


def llm_files(version=1):
    return {
        "config.json": {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "v": version},
        "generation_config.json": {"v": version},
        "tokenizer_config.json": {"chat_template": "{{ messages }}"},
        WEIGHTS: save({"w": np.full(4096, version, np.float32)}),
        "pytorch_model.bin": b"the same weights again",
    }


def opened(name=NAME, **options):
    (model,) = open_models(Args(llm={"model": name, **options}))
    return model


def fetched(name=NAME, **options):
    """Its checkpoint, with every file that it needs in the cache."""
    model = opened(name, **options)
    for file in model.needed_files():
        model.checkpoint.path(file)
    return model.checkpoint


def zero_part(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(4))
