"""MiniCPM-o's own code: its flow and vocoder from PyPI, and the rest from a checkout."""

import json
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from common import absent, answer, bare, load


def _on_cpu(make):
    return lambda *given, device=None, **more: make(*given, **more)


def _token2wav(folder, voice, flow_noise, source_noises):
    """Its constructor wants CUDA, so it is put together here. It is given our voice and noise."""
    bare("stepaudio2")
    absent("s3tokenizer", "torchaudio", "torchaudio.compliance", "torchaudio.compliance.kaldi")
    from hyperpyyaml import load_hyperpyyaml
    from stepaudio2 import token2wav
    from stepaudio2.flashcosyvoice.modules import hifigan

    token2wav._setup_cosyvoice2_alias()
    assets, made = Path(folder, "assets/token2wav"), object.__new__(token2wav.Token2wav)
    made.flow = load(
        load_hyperpyyaml((assets / "flow.yaml").read_text())["flow"], assets / "flow.pt"
    )
    made.flow.decoder.rand_noise = torch.tensor(flow_noise).T[None]
    for module in (made.flow.decoder, made.flow.decoder.estimator):  # sized for 16 layers
        for name in ("att_cache_buffer", "cnn_cache_buffer"):
            layers = -5 if name.startswith("att") else -4
            setattr(module, name, getattr(module, name).narrow(layers, 0, 2).clone())
    pitch = hifigan.ConvRNNF0Predictor(cond_channels=24)
    made.hift = load(
        hifigan.HiFTGenerator(base_channels=16, f0_predictor=pitch), assets / "hift.pt"
    )
    noises, tones = iter(source_noises), made.hift.m_source.l_sin_gen
    real_tones = tones.forward

    def with_our_noise(hertz):
        with patch("torch.randn_like", lambda _: torch.tensor(next(noises))[None]):
            return real_tones(hertz)

    tones.forward = with_our_noise
    on_cpu = {name: _on_cpu(vars(torch)[name]) for name in ("zeros", "tensor")}
    token2wav.torch = SimpleNamespace(**vars(torch) | on_cpu)
    prompt, speaker, mel = (
        torch.tensor(voice[name])[None] for name in ("prompt", "speaker", "mel")
    )
    made._prepare_prompt = lambda _: (prompt, None, speaker, mel, None)
    made.float16, made.n_timesteps, made.mel_cache_len, made.source_cache_len = False, 10, 8, 3840
    made.speech_window, made.cache = torch.from_numpy(np.hamming(7680)), None
    return made


def vocoder(steps, **given):
    made, mels = _token2wav(**given), []
    made.hift.register_forward_pre_hook(lambda _, inputs: mels.append(inputs[0][0].numpy().copy()))
    made.stream_cache, made.hift_cache_dict = made.set_stream_cache(None)
    return mels, [made.stream(codes, None, last, True)[0] for codes, last in steps]


def _modules(repo, folder):
    """Their package, and our checkpoint with their preprocessor's settings at its sizes."""
    sys.path.insert(0, repo)
    copy = Path(shutil.copytree(folder, Path(tempfile.mkdtemp(), "model")))
    for file in Path(repo, "MiniCPMO45").glob("*.py"):
        shutil.copy(file, copy)
    settings = json.loads(Path(repo, "MiniCPMO45/preprocessor_config.json").read_text())
    settings |= {"scale_resolution": 56, "image_feature_size": 4}
    (copy / "preprocessor_config.json").write_text(json.dumps(settings))
    config = json.loads((copy / "config.json").read_text())
    config["tts_config"] |= {"top_p": 0.8, "top_k": 25, "repetition_penalty": 1.05}
    (copy / "config.json").write_text(json.dumps(config))
    return import_module("MiniCPMO45.modeling_minicpmo"), str(copy)


def _duplex(repo, folder, tokenizer):
    code, copy = _modules(repo, folder)
    real = code.MiniCPMO.from_pretrained

    def strictly(*given, **options):
        model, report = real(*given, **options, output_loading_info=True)
        assert not any(report.values()), report
        model.to = lambda *_, **__: model  # or it becomes bfloat16
        model.init_tts = lambda **_: setattr(model.tts, "audio_tokenizer", tokenizer)
        return model

    with patch.object(code.MiniCPMO, "from_pretrained", strictly):
        made = code.MiniCPMODuplex(copy, device="cpu", attn_implementation="sdpa")
    shutil.rmtree(Path(copy).parent)
    return code, made


def _teacher_forcing(codes, probabilities):
    """For `torch.multinomial`. In duplex they draw a 26th code, and throw it away."""

    def told(weights, num_samples):
        probabilities.append(weights[0].numpy().copy())
        return torch.tensor([[next(codes)]])

    return patch("torch.multinomial", told)


def duplex(repo, folder, clip, units, tokens, codes, **speech):
    """Each draw is made greedily and recorded, and then replaced by ours."""
    from PIL import Image

    _, made = _duplex(repo, folder, _token2wav(folder, **speech))
    script, decode, draws, results = iter(tokens), made.decoder.decode, [], []

    def told(logits, **options):
        recent = list(made.decoder.generated_tokens)
        draws.append((decode(logits, **options).item(), logits[0].numpy().copy()))
        token = next(script)
        made.decoder.generated_tokens = recent + [token] * (token != made.chunk_eos_token_id)
        return torch.tensor([token])

    made.decoder.decode = told
    opening = "<|im_start|>system\nStreaming Omni Conversation.\n<|audio_start|>"
    made.prepare(opening, "<|audio_end|><|im_end|>", clip, "unused")
    for number, unit in enumerate(units):
        pictures = [Image.fromarray(frame) for frame in unit.get("frames", ())]
        assert made.streaming_prefill(unit["audio"], pictures)["success"]
        with _teacher_forcing(iter([*codes.get(number, ()), 0]), probabilities := []):
            result = made.streaming_generate(decode_mode="greedy")
        results.append({**result, "probabilities": probabilities})
    return draws, results


def half_duplex(repo, folder, clip, image, audio, tokens, codes):
    """Their prompt and its rows, then the talker's probabilities as it speaks our tokens."""
    from PIL import Image

    code, made = _duplex(repo, folder, SimpleNamespace())
    model, processor = made.model, made.processor
    system = model.get_sys_prompt(clip, "omni")["content"]
    messages = [
        {"role": "system", "content": f"{system[0]}\n<audio>./</audio>\n{system[2]}"},
        {"role": "user", "content": "<image>./</image>\n<audio>./</audio>"},
    ]
    switches = {"add_generation_prompt": True, "use_tts_template": True, "enable_thinking": False}
    text = processor.tokenizer.apply_chat_template(messages, tokenize=False, **switches)
    given = processor(
        [text], [[Image.fromarray(image)]], [[clip, audio]], [[0, 1]], return_tensors="pt"
    )
    # One at a time: in their batch, a shorter clip's last second attends to its padding.
    clips = [
        model.get_audio_embedding(processor.process_audio([c]), 1)[0][0] for c in (clip, audio)
    ]
    model.get_audio_embedding = lambda *_, **__: [clips]
    rows = model.get_omni_embedding(given, model.get_vllm_embedding(given)[0], chunk_length=1)
    said = torch.tensor([tokens])
    written = torch.cat([rows, model.llm.model.embed_tokens(said)], dim=1)
    states = model.llm.model(inputs_embeds=written).last_hidden_state[:, rows.shape[1] :]
    meaning = torch.nn.functional.normalize(model.tts.projector_semantic(states), dim=-1)
    warpers, processors = code.gen_logits(6562, 0.85, 25, 1.05)
    talker = code.TTSStreamingGenerator(model.tts, 0.8, 6561, 25, None, processors, warpers)
    groups = (model.tts.emb_text(said) + meaning).split(10, dim=1)
    with _teacher_forcing(iter(codes), probabilities := []):
        for number, group in enumerate(groups, 1):
            list(talker.generate_with_buffer(group, number == len(groups)))
    return rows[0].numpy(), probabilities


if __name__ == "__main__":
    answer(globals())
