import numpy as np
import pytest
import torch

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.media.mel import log_mel
from omni_ray.models.common.speech.dit import DitContext
from omni_ray.models.common.speech.features import flow_mel, kaldi_bank, sample_audio
from omni_ray.models.common.speech.hift import UNSETTLED, Hift
from omni_ray.models.cosyvoice3.flow import CosyFlow
from omni_ray.weights.modules import skeleton
from omni_ray.weights.pickles import fold_weight_norms
from tests.models.test_cosyvoice3 import REF_TEXT, TEXT, chunks_of
from tests.parity.asking import ask, assert_near, checkout
from tests.scripted import joined, part
from tests.support import SENTENCES
from tests.tiny.cosyvoice3 import recipe_of, write_cosyvoice3
from tests.tiny.speech import ANNA, CODES

pytestmark = pytest.mark.slow
ROLE, END = "You are a helpful assistant.", "<|endofprompt|>"


def shapes(tensors):
    return {name: tuple(t.shape) for name, t in tensors.items() if not name.endswith("inv_freq")}


def assert_same_tensors(build, theirs):
    empty = fold_weight_norms(
        {name: torch.empty(shape, device="meta") for name, shape in theirs.items()}
    )
    assert shapes(skeleton(build).state_dict()) == shapes(empty)


@pytest.mark.parametrize("highest", [12_000, 8000])
def test_cosyvoice3_features_equal_whisper_torchaudio_and_matcha(api, highest):
    narrow, wide = (sample_audio(api.say(SENTENCES[0]), rate) for rate in (16_000, 24_000))
    theirs = ask("packages.features", narrow=narrow, wide=wide, highest=highest)
    assert_near("tokenizer's mel", log_mel(narrow, 128, len(narrow)), theirs["whisper"], 1e-4)
    assert_near("Kaldi bank", kaldi_bank(narrow), theirs["kaldi"], 5e-3)
    assert_near("mel prompt", flow_mel(wide, highest), theirs["flow"], 5e-3)


@torch.inference_mode()
def test_cosyvoice3_hift_equals_vllm_omnis(cosy, tiny_cosy):
    hift = part(cosy, "vocoder")._hift
    mel, noise = 2 * torch.randn(80, 60, generator=torch.manual_seed(0)), hift.noise(0, 0, 60)
    assert 0.05 < (hift.f0_predictor(mel) > 10).float().mean() < 0.95
    audio, source, early = ask("packages.hift", folder=str(tiny_cosy), mel=mel.numpy(), noise=noise)
    assert_near("HiFT's source", ours := hift.source(mel, torch.tensor(noise)), source, 2e-3)
    assert_near("HiFT, from their source", hift(mel, torch.tensor(source)), audio, 1e-5)
    assert_near("HiFT, streaming", hift(mel, ours)[: -UNSETTLED * 480], early, 2e-3)


@torch.inference_mode()
def test_cosyvoice3_dit_equals_vllm_omnis(cosy, tiny_cosy):
    x = torch.randn(2, 130, 320, generator=torch.manual_seed(0))
    x[:, :, 240:] = x[:, :1, 240:].clone()
    theirs = ask("packages.dit", folder=str(tiny_cosy), given=x.numpy(), now=0.3)
    dit = part(cosy, "vocoder")._flow.decoder["estimator"]
    ours = dit(x, dit.modulation(0.3), DitContext(starts=torch.zeros(2)))
    assert_near("DiT", ours, theirs, 2e-4)


def test_cosyvoice3_has_the_makers_tensors_at_full_size(tmp_path):
    text, flow, hift = ask("cosy_makers.full_size", repo=checkout("COSYVOICE_REPO"))
    (tmp_path / "cosyvoice3.yaml").write_text(text)
    recipe = recipe_of(tmp_path)
    assert_same_tensors(lambda: CosyFlow(recipe.flow), flow)
    assert_same_tensors(lambda: Hift(recipe.hift, causal=True), hift)


# Our options and hand-off; then the makers' method, what goes before its text, and its prompt.
CASES = {
    "zero-shot, streamed": ({}, "chunks", "zero_shot", "", [ROLE + END + REF_TEXT]),
    "zero-shot, whole": ({}, "whole", "zero_shot", "", [ROLE + END + REF_TEXT]),
    "cross-lingual": ({"ref_text": ""}, "chunks", "cross_lingual", ROLE + END, []),
    "instructed": ({"instructions": "Hush."}, "chunks", "instruct2", "", [f"{ROLE} Hush.{END}"]),
    "live text": ({"live": True}, "chunks", "zero_shot", "", [ROLE + END + REF_TEXT]),
}
EOS, FILL = CODES + 1, CODES + 3


async def test_cosyvoice3_equals_the_makers_whole_chain(tmp_path, logits):
    repo, folder = checkout("COSYVOICE_REPO"), str(write_cosyvoice3(tmp_path, 151_643))
    clip, text = {rate: sample_audio(ANNA, rate) for rate in (16_000, 24_000)}, f"{TEXT} {TEXT}"
    ours, cases = [], []
    for options, handoff, method, prefix, prompt in CASES.values():
        served = load_pipeline(Args(tts={"model": folder, "handoff": handoff}))
        logits.clear()
        chunks = await chunks_of(served, text, **options)
        ours.append((chunks, np.stack([row for row, _ in logits])))
        drawn = [code for _, code in logits]
        cases.append(
            {
                "method": f"inference_{method}",
                "arguments": [prefix + text, *prompt, clip],
                "stream": handoff == "chunks",
                "drawn": [*drawn[:-1], min(drawn[-1], EOS) if drawn[-1] != CODES else EOS],
                "noise": part(served, "vocoder")._hift.noise(1, 0, len(joined(chunks)) // 480),
                "live": "live" in options,
            }
        )
    answers = ask("cosy_makers.chain", repo=repo, folder=folder, cases=cases)
    for name, (chunks, rows), (audio, scores) in zip(CASES, ours, answers, strict=True):
        steps = len(rows)
        if name == "live text":  # when it ends, theirs reads a code twice; training does not
            steps = np.count_nonzero(np.isfinite(rows[:, FILL]) & np.isinf(rows[:, EOS]))
        mine, theirs = rows[:steps, :CODES], np.stack(scores)[:steps, :CODES]
        assert steps > 100 and [len(c.audio) for c in chunks] == [*map(len, audio)]
        assert_near(f"{name}: logits", mine - mine[:, :1], theirs - theirs[:, :1], 2e-4)
        assert_near(f"{name}: audio", joined(chunks), np.concatenate(audio), 2e-3)
