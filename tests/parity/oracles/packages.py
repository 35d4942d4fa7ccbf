"""CosyVoice3's parts, as packages on PyPI have them."""

import contextlib
import sys

import torch
from common import absent, answer, bare, load


def features(narrow, wide, highest):
    bare("torchaudio", "matcha.utils")
    import whisper
    from matcha.utils.audio import mel_spectrogram
    from torchaudio.compliance import kaldi

    narrow, wide = torch.tensor(narrow)[None], torch.tensor(wide)[None]
    return {
        "whisper": whisper.log_mel_spectrogram(narrow, 128)[0].numpy(),
        "kaldi": kaldi.fbank(narrow, num_mel_bins=80, dither=0).numpy(),
        "flow": mel_spectrogram(wide, 1920, 80, 24_000, 480, 1920, 0, highest)[0].T.numpy(),
    }


def _bare_vllm_omni():
    absent("vllm", "vllm.logger", "vllm.triton_utils")
    models = "model_executor.models"
    inner = ("model_executor", "model_executor.layers", models, f"{models}.common")
    inner += (f"{models}.cosyvoice3", "diffusion", "diffusion.models")
    inner += ("diffusion.models.cosyvoice3_audio",)
    bare("vllm_omni", *(f"vllm_omni.{name}" for name in inner))


def hift(folder, mel, noise):
    _bare_vllm_omni()
    from vllm_omni.model_executor.models.cosyvoice3.code2wav_core import hifigan

    model = hifigan.CausalHiFTGenerator(
        base_channels=16,
        sampling_rate=24_000,
        upsample_rates=[8, 5, 3],
        upsample_kernel_sizes=[16, 11, 7],
        source_resblock_kernel_sizes=[7, 7, 11],
        source_resblock_dilation_sizes=[[1, 3, 5]] * 3,
        f0_predictor=hifigan.CausalConvRNNF0Predictor(cond_channels=24),
    )
    load(model, f"{folder}/hift.pt", "generator.")
    model.m_source.l_sin_gen.sine_waves = torch.tensor(noise)[None]
    audio, source, _ = model.inference(torch.tensor(mel)[None])
    early = model.inference(torch.tensor(mel)[None], finalize=False)[0]
    return audio[0].numpy(), source[0, 0].numpy(), early[0].numpy()


class _PlainAttention(torch.nn.Module):
    """For vLLM's attention layer, which takes `[batch, time, heads, size]`."""

    def __init__(self, **_):
        super().__init__()

    def forward(self, *parts, attn_metadata=None):
        parts = (part.transpose(1, 2) for part in parts)
        return torch.nn.functional.scaled_dot_product_attention(*parts).transpose(1, 2)


def dit(folder, given, now):
    _bare_vllm_omni()
    attention, runtime = "diffusion.attention", "model_executor.models.cosyvoice3.runtime"
    absent(
        *(
            f"vllm_omni.{m}"
            for m in (f"{attention}.layer", f"{attention}.backends.abstract", runtime)
        )
    )
    sys.modules[f"vllm_omni.{attention}.layer"].Attention = _PlainAttention
    sys.modules[f"vllm_omni.{runtime}"].cosyvoice3_batch_flow_profile = contextlib.nullcontext
    from vllm_omni.diffusion.models.cosyvoice3_audio.cosyvoice3_dit import DiT

    model = DiT(dim=32, depth=2, heads=2, dim_head=32, ff_mult=2, spk_dim=80).eval()
    stored, prefix = torch.load(f"{folder}/flow.pt", weights_only=True), "decoder.estimator."
    model.load_state_dict({n.removeprefix(prefix): t for n, t in stored.items() if prefix in n})
    mel, prompt, meaning, speaker = torch.tensor(given).transpose(1, 2).chunk(4, dim=1)
    everywhere = torch.ones_like(mel[:, :1])
    result = model(mel, everywhere, meaning, torch.tensor(now), speaker[:, :, 0], prompt)
    return result.transpose(1, 2).numpy()


if __name__ == "__main__":
    answer(globals())
