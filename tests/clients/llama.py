"""A real `llama-server` on loopback, which serves a SmolLM2 checkpoint from the hub."""

import json
import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx2
import ml_dtypes  # noqa: F401 (it lets safetensors read bfloat16 into numpy)
import numpy as np

from omni_ray.checkpoint import Checkpoint
from tests.e2e.servers import ROOT, free_port
from tests.support import THREADS, until

PROGRAM = os.environ.get("LLAMA_SERVER", ROOT / ".venv-llama/bin/llama-server")
Q8 = gguf.GGMLQuantizationType.Q8_0
# llama.cpp drops the tools of a template that has no place for them, as SmolLM2's has not.
TOOL_TEMPLATE = """\
{%- set system = messages[0].content if messages[0].role == "system" else "" %}
{%- if system or tools %}<|im_start|>system
{{ system }}{% if tools %}

You can call these tools:
{{ tools | map(attribute="function") | list | tojson }}

If the user asks for something that a tool does, reply with only the call:
<tool_call>
{"name": "tool_name", "arguments": {"argument": "value"}}
</tool_call>{% endif %}<|im_end|>
{% endif %}
{%- for message in messages if message.role != "system" %}
{%- if message.role == "tool" %}<|im_start|>user
The tool's result: {{ message.content }}
Tell me what it says, in plain words.
{%- else %}<|im_start|>{{ message.role }}
{{ message.content or "" }}
{%- endif %}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@contextmanager
def llama_server(name, folder, *flags, key=None, template=None, context=2048):
    """Serve the checkpoint `name`, and yield its `base_url`. `template` replaces its own."""
    model, log, port = Path(folder, "model.gguf"), Path(folder, "llama.log"), free_port()
    if not model.exists():
        write_gguf(Checkpoint.locate(name), model)
    command = [PROGRAM, "--model", model, "--host", "127.0.0.1", "--port", port, "--offline"]
    command += ["--ctx-size", context, "--threads", THREADS, "--parallel", 1, "--jinja", *flags]
    if template:
        command += ["--chat-template", template]
    env = {"LLAMA_API_KEY": key} if key else {}
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), env=env, stdout=file, stderr=file)
    url = f"http://127.0.0.1:{port}"

    def ready():
        assert process.poll() is None, log.read_text()
        with suppress(httpx2.TransportError):
            return httpx2.get(f"{url}/health", trust_env=False).is_success

    try:
        until(ready, 300)
        yield f"{url}/v1"
    finally:
        process.kill()
        process.wait()


def write_gguf(checkpoint, path):
    """Write a SmolLM2 checkpoint in llama.cpp's format, with 8-bit weights."""
    config = checkpoint.json("config.json")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_tokenizer(writer, checkpoint, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for file in checkpoint.safetensors():
        with checkpoint.open_tensors(file, "numpy") as tensors:
            for key in tensors.offset_keys():
                weight = tensors.get_tensor(key).astype(np.float32)
                if key.endswith(("q_proj.weight", "k_proj.weight")):
                    # RoPE pairs a head's two halves in transformers, and neighbours in llama.cpp.
                    halves = weight.reshape(-1, 2, head_size // 2, weight.shape[1])
                    weight = halves.swapaxes(1, 2).reshape(weight.shape)
                name = names.get_name(key, try_suffixes=[".weight"])
                if weight.ndim == 1:
                    writer.add_tensor(name, weight)
                else:
                    writer.add_tensor(name, gguf.quantize(weight, Q8), raw_dtype=Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, checkpoint, config):
    tokenizer = json.loads(checkpoint.path("tokenizer.json").read_bytes())
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if it in special else kinds.NORMAL for it in tokens])
    writer.add_token_merges([it if isinstance(it, str) else " ".join(it) for it in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(checkpoint.json("tokenizer_config.json")["chat_template"])
