"""The makers' own CosyVoice3, from a checkout of FunAudioLLM/CosyVoice."""

import sys
from pathlib import Path

import torch
from common import absent, answer, bare, shapes


def _enter(repo):
    sys.path.insert(0, repo)
    import diffusers.models.lora  # noqa: F401  (before torchaudio is hollowed out)
    import transformers.models.qwen2.modeling_qwen2  # noqa: F401

    bare("torchaudio", "matcha.utils")
    absent("modelscope", "matcha.utils.pylogger")


def chain(repo, folder, cases):
    """Its sampler is told what ours drew, and it is given our resampled clip and source noise."""
    _enter(repo)
    from cosyvoice.cli import frontend
    from cosyvoice.cli.cosyvoice import CosyVoice3

    frontend.load_wav = lambda clip, rate: torch.tensor(clip[rate])[None]
    cosy = CosyVoice3(folder)
    return [_speak(cosy, **case) for case in cases]


def _speak(cosy, method, arguments, stream, drawn, noise, live):
    script, logits = iter(drawn), []

    def told(scores, *_):
        logits.append(scores.numpy().copy())
        return next(script, 6562)

    cosy.model.llm.sampling = told
    cosy.model.token_hop_len = 25  # theirs stays grown after a request
    cosy.model.hift.m_source.l_sin_gen.sine_waves = torch.tensor(noise)[None]
    text, *rest = arguments
    speak = getattr(cosy, method)
    chunks = speak((p for p in [text]) if live else text, *rest, stream=stream, text_frontend=False)
    return [chunk["tts_speech"][0].numpy() for chunk in chunks], logits


def full_size(repo):
    """The tensors that the published flow.pt and hift.pt must have, by the makers' recipe."""
    _enter(repo)
    from hyperpyyaml import load_hyperpyyaml

    recipe = Path(repo, "examples/libritts/cosyvoice3/conf/cosyvoice3.yaml").read_text()
    modules = load_hyperpyyaml(recipe.partition("# gan related")[0], {"llm": None})
    return recipe, shapes(modules["flow"]), shapes(modules["hift"])


if __name__ == "__main__":
    answer(globals())
