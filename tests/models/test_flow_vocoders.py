"""Batching, caches and windows of the vocoders that are a flow and HiFT."""

import asyncio
import shutil

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from omni_ray.config import Args
from omni_ray.errors import ConfigError, StageFailed
from omni_ray.models import open_models
from omni_ray.models.common.speech.execution import Execution
from omni_ray.models.common.speech.flow import padded_stack
from omni_ray.models.common.speech.hift import noise_picks
from omni_ray.models.common.speech.hift_batch import HiftWindow
from omni_ray.models.common.speech.messages import FlowVoice
from omni_ray.models.common.speech.solver import BATCH_FRAMES, SolverCache
from omni_ray.models.common.speech.stft import Stft
from omni_ray.models.cosyvoice3.decoder import Hop, SegmentState
from omni_ray.models.cosyvoice3.flow_cache import FlowCaches
from omni_ray.models.cosyvoice3.streaming_hift import extended
from omni_ray.models.minicpm_o.conformer import FlowCache
from omni_ray.payload import Payload
from omni_ray.runtime.device import Placement
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Call, Runtime
from tests.scripted import collect, joined, part

# The codes of a voice and of its speech. For CosyVoice3 the voices fill two, one and no blocks.
STREAMS = [(53, 100), (28, 101), (10, 120)]
ROUNDING = 1e-3  # against a spread of 0.1 or more. The source's phase sums each f0's rounding.
FAMILIES = ["cosy", "mini"]


def voice_of(codes):
    rng = np.random.default_rng(codes)
    speaker, mel = rng.standard_normal(192, "f4"), rng.standard_normal((2 * codes, 80), "f4")
    return FlowVoice(prompt=rng.integers(6561, size=codes), speaker=speaker, mel=mel)


async def vocode(vocoder, prompt, codes):
    speech = Payload(codes=np.arange(codes) * 37, ends=True)
    inputs = stream_of([Payload(bulk=voice_of(prompt), kept=True), speech])
    return joined(await collect(vocoder.run(Call(Payload(task="speak", seed=prompt), inputs))))


def model_of(family, folder, **options):
    role = {"cosy": "tts", "mini": "omni"}[family]
    return open_models(Args(**{role: {"model": str(folder), **options}}))[0]


@pytest.fixture(scope="module")
def alone():
    """Each stream's audio from a CPU's vocoder, which does not batch."""
    made = {}

    async def audio(pipeline, stream):
        if (pipeline, stream) not in made:
            made[pipeline, stream] = await vocode(part(pipeline, "vocoder"), *stream)
        return made[pipeline, stream]

    return audio


async def in_lockstep(vocoder):
    """Every stream's audio. Their jobs queue together, so the batches are the same in each run."""
    batcher, live, waiting = vocoder._batcher, set(STREAMS), []

    def release():
        if len(waiting) == len(live):
            with batcher._changed:
                for queued, *job in waiting:
                    queued.set_result(batcher._enqueue(*job))
            waiting.clear()

    async def submit(item, kind=None, due=None):
        waiting.append((queued := asyncio.Future(), item, kind, due))
        release()
        return await asyncio.wrap_future(await queued)

    async def run(stream):
        audio = await vocode(vocoder, *stream)
        live.remove(stream)
        release()
        return audio

    batcher.submit = submit
    return await asyncio.gather(*map(run, STREAMS))


@pytest.mark.parametrize("family", FAMILIES)
async def test_a_padded_batch_equals_single_streams_even_after_it_fails(
    request, monkeypatch, alone, family
):
    expected = [await alone(request.getfixturevalue(family), stream) for stream in STREAMS]
    monkeypatch.setattr(Placement, "on_gpu", True)
    monkeypatch.setattr("omni_ray.models.common.speech.solver.GRAPH_KEYS", (256,))
    options = {"vocoder_precision": "float32", "max_batch": 4}
    model = model_of(family, request.getfixturevalue(f"tiny_{family}"), **options)
    vocoder, real, batches = model.load(Runtime("vocoder", 1)), Execution.to_host, []

    def to_host(self, clips):
        batches.append(len(clips))
        if len(batches) == 1:
            raise RuntimeError("the first batch fails at its very end")
        return real(self, clips)

    monkeypatch.setattr(Execution, "to_host", to_host)
    together = await in_lockstep(vocoder)
    assert batches[:6] == [3, 1, 1, 1, 3, 3]
    for mine, theirs in zip(together, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=ROUNDING)


@pytest.mark.parametrize("frames", [0, 50, 160], ids=["nothing", "the voice", "its first hop too"])
async def test_cosyvoice3_recomputes_what_its_cache_has_no_room_for(
    cosy, alone, monkeypatch, frames
):
    expected, vocoder = await alone(cosy, STREAMS[1]), part(cosy, "vocoder")
    decoder, used = vocoder._decoder, []
    budget = frames and decoder.solver.cache_bytes(frames) + decoder.solver.cache_bytes(0)
    monkeypatch.setattr(decoder, "caches", FlowCaches(decoder.solver, budget))
    with vocoder._hift.register_forward_hook(lambda *_: used.append(decoder.caches.used)):
        np.testing.assert_allclose(await vocode(vocoder, *STREAMS[1]), expected, atol=ROUNDING)
    assert budget * 0.5 <= max(used) <= budget
    decoder.caches.evict_voices()
    assert decoder.caches.used == 0


async def test_cosyvoice3_drops_its_caches_when_it_runs_out_of_memory(cosy, alone, monkeypatch):
    expected, vocoder = await alone(cosy, STREAMS[1]), part(cosy, "vocoder")
    solver, refused = vocoder._decoder.solver, []
    real = solver.solve

    def solve(jobs, causal=True):
        if jobs[0].past:
            refused.append(jobs[0].start)
            raise torch.OutOfMemoryError
        return real(jobs, causal)

    monkeypatch.setattr(solver, "solve", solve)
    np.testing.assert_allclose(await vocode(vocoder, *STREAMS[1]), expected, atol=ROUNDING)
    assert refused

    def never(jobs, causal=True):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(solver, "solve", never)
    with pytest.raises(torch.OutOfMemoryError):
        await vocode(vocoder, 40, 30)


def test_idle_voices_are_evicted_oldest_first_and_those_in_use_are_still_found(cosy):
    solver = part(cosy, "vocoder")._decoder.solver
    caches = FlowCaches(solver, 3 * solver.cache_bytes(50))
    for key in (b"a", b"b", b"c"):
        caches.keep_voice(key, caches.allocate(50))
    in_use = caches.voice(b"a")
    assert caches.allocate(500) is None and caches.voice(b"b")
    streams = [caches.allocate(50)]
    assert [bool(caches.voice(key)) for key in (b"a", b"b", b"c")] == [True, False, True]
    streams += [caches.allocate(50), caches.allocate(50)]
    assert [*map(bool, streams)] == [True, True, False] and caches.voice(b"a") is in_use


@torch.no_grad()
def test_a_cosyvoice3_hop_costs_the_same_at_any_position_but_for_attention(cosy):
    decoder, voice = part(cosy, "vocoder")._decoder, voice_of(25)
    segment, costs = SegmentState(voice, b"", 0), []
    for codes in (28, 53, 78, 103):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION), FlopCounterMode(display=False) as counter:
            *_, [(_, segment)] = decoder.decode([Hop(segment, [1] * codes, last=False)])
        counts = counter.get_flop_counts()["Global"].items()
        costs.append(sum(flops for op, flops in counts if "attention" not in str(op)))
    assert costs[0] > costs[1] == costs[2] == costs[3] > 0


def test_a_pass_takes_only_as_many_jobs_as_its_bound_allows(cosy):
    solver, short, long = part(cosy, "vocoder")._decoder.solver, (0, 100), (0, BATCH_FRAMES + 1)
    assert solver.fitting([short] * 32) == BATCH_FRAMES // 100
    assert solver.fitting([short, short, long, short]) == 2
    assert solver.fitting([long, short]) == 1


@torch.inference_mode()
def test_hift_over_windows_equals_whole_decoding(cosy):
    vocoder, mel = part(cosy, "vocoder"), 2 * torch.randn(420, 80, generator=torch.manual_seed(0))
    hift, state, clips = vocoder._hift, HiftWindow(mel[:0], seed=5, first=7), []
    whole = hift(mel.T, hift.source(mel.T, torch.tensor(hift.noise(5, 7, len(mel)))))
    for number, piece in enumerate(mel.split([5, 45, 50, 300, 20])):  # 300 takes two windows
        [(audio, state)] = vocoder._decoder._hift.decode([extended(state, piece)], number == 4)
        clips.append(audio)
        assert len(state.mel) <= hift.context + 8 < 50
    torch.testing.assert_close(torch.cat(clips), whole, atol=1e-5, rtol=0)


@torch.inference_mode()
@pytest.mark.parametrize("family", FAMILIES)
def test_padding_does_not_change_a_row_of_hift(request, family):
    hift = part(request.getfixturevalue(family), "vocoder")._hift
    mel, frames = 2 * torch.randn(11, 80, generator=torch.manual_seed(0)), torch.tensor([11, 0])
    noise = torch.tensor(hift.noise(0, 0, 16))
    source = hift.source(mel.T, noise[: 11 * 480])
    padded = padded_stack([mel], 2, 16).mT
    sources = hift.source(padded, noise.expand(2, -1, -1), frames)
    torch.testing.assert_close(sources[0, : len(source)], source, atol=1e-4, rtol=0)
    sources[0, : len(source)] = source
    audio = hift(padded, sources, frames)
    torch.testing.assert_close(audio[0, : len(source)], hift(mel.T, source), atol=1e-5, rtol=0)
    assert audio.isfinite().all()


def test_the_stft_and_its_inverse_equal_torchs():
    signal, stft = torch.randn(64, generator=torch.manual_seed(0)), Stft(16, 4)
    window = torch.hann_window(16)
    theirs = torch.stft(signal, 16, 4, window=window, return_complex=True)
    torch.testing.assert_close(
        stft(signal, torch.tensor(64)), torch.cat([theirs.real, theirs.imag])
    )
    spectra = torch.randn(18, 17)
    expected = torch.istft(torch.complex(*spectra.chunk(2)), 16, 4, window=window)
    torch.testing.assert_close(stft.inverse(spectra, torch.tensor(17)), expected)


def test_a_frames_noise_follows_from_the_seed_and_its_index():
    picks = noise_picks(1, 0, 50)
    np.testing.assert_array_equal(noise_picks(1, 30, 20), picks[30:])
    assert len({*picks, *noise_picks(2, 0, 50)}) > 95


@pytest.mark.parametrize("voice", [20, 130])
def test_minicpm_o_evicts_from_its_dit_caches_as_from_their_concatenation(voice):
    cache, whole = FlowCache(voice), torch.zeros(0, 1)
    for number, frames in enumerate([voice, 10, 50, 50, 34, 50, 50, 50]):
        new = torch.arange(frames) + 1000.0 * number
        cache.add_solved(SolverCache(new.view(1, 1, 1, 1, -1), new))
        whole = cache.trimmed(torch.cat([new[:, None], whole]))
        assert torch.cat([it.kv.flatten() for it in cache.solved]).equal(whole[:, 0])


@pytest.mark.parametrize("family", FAMILIES)
async def test_the_dit_runs_in_the_precision_that_is_set(request, family):
    folder, runtime, mels = request.getfixturevalue(f"tiny_{family}"), Runtime("vocoder", 1), []
    half = model_of(family, folder, vocoder_precision="float16").load(runtime)
    for vocoder in (half, part(request.getfixturevalue(family), "vocoder")):
        with vocoder._hift.register_forward_pre_hook(lambda _, args: mels.append(args[0])):
            await vocode(vocoder, 10, 12)
    assert 1e-5 < (mels[0] - mels[1]).norm() / mels[1].norm() < 3e-3
    with pytest.raises(StageFailed, match="set vocoder_precision to bfloat16"):
        half._execution.to_host([torch.tensor([0, torch.nan])])


def test_cosyvoice3_can_choose_its_talkers_weights(tiny_cosy, tmp_path):
    with pytest.raises(ConfigError, match=r"tts\.llm is 'rl', but .* lacks llm\.rl\.pt"):
        model_of("cosy", tiny_cosy, llm="rl")
    folder = shutil.copytree(tiny_cosy, tmp_path / "model")
    (folder / "llm.pt").rename(folder / "llm.rl.pt")
    model = model_of("cosy", folder, llm="rl")
    assert model.options.llm_file == "llm.rl.pt"
    assert [file for file in model.weight_files() if "llm" in file] == ["llm.rl.pt"]
