"""Counts the vocoders' FLOPs for one segment, at full size: `python -m benchmarks.vocoder_flops`.

It runs them on the meta device, so it needs no weights and no GPU. It counts matmuls, convolutions
and attention, with HiFT's padding, and without the padding of the DiT's CUDA graphs.
"""

import argparse
import tempfile
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.gpu_check.checkpoints import cosyvoice3, minicpm_o
from omni_ray.models.common.speech.execution import Execution
from omni_ray.models.common.speech.hift import Hift
from omni_ray.models.common.speech.messages import FlowVoice
from omni_ray.models.common.speech.shapes import (
    CODES_PER_SECOND,
    FRAMES_PER_CODE,
    LOOKAHEAD,
    MEL_BINS,
    SAMPLE_RATE,
)
from omni_ray.models.cosyvoice3.decoder import CosyDecoder, Hop, SegmentState
from omni_ray.models.cosyvoice3.flow import CosyFlow
from omni_ray.models.minicpm_o.decoder import SILENCE, DecoderState, MiniDecoder, MiniStep
from omni_ray.models.minicpm_o.flow import MiniFlow
from omni_ray.runtime.device import Placement

META = Execution(Placement(torch.device("meta"), torch.float32))
# Yields once when its model is built, and then the samples of the prefill and of each chunk.
Chunks = Iterator[int]


def cosy_chunks(folder: Path, voice: FlowVoice, codes: list[int]) -> Chunks:
    cosyvoice3.write_configs(folder, "full", 0)
    recipe = cosyvoice3.recipe_of(folder)
    with META.place.device:
        flow, hift = CosyFlow(recipe.flow), Hift(recipe.hift, causal=True)
    decoder = CosyDecoder(flow, hift.to(META.place.device), META, cache_bytes=2**40)
    yield 0
    list(decoder.prefill(segment := SegmentState(voice, voice.digest(), 0)))
    yield 0
    ends = (hop + LOOKAHEAD for hop in recipe.hops(len(voice.prompt)))
    hops = [(end, False) for end in takewhile(lambda end: end <= len(codes), ends)]
    for end, last in [*hops, (len(codes), True)]:
        *_, results = decoder.decode([Hop(segment, codes[:end], last)])
        assert results
        [(audio, segment)] = results
        yield len(audio)


def mini_chunks(folder: Path, voice: FlowVoice, codes: list[int]) -> Chunks:
    _, layout = minicpm_o.write_configs(folder, "full")
    with META.place.device:
        flow, hift = MiniFlow(layout.flow), Hift(minicpm_o.HIFTS["full"], causal=False)
    decoder = MiniDecoder(flow, hift.to(META.place.device), META)
    yield 0
    utterance, codes = DecoderState(voice, 0, decoder.prefill(voice)), SILENCE + codes
    yield 0
    for start in range(0, len(codes) - LOOKAHEAD + 1, CODES_PER_SECOND):
        step = codes[start : start + CODES_PER_SECOND + LOOKAHEAD]
        last = len(step) < CODES_PER_SECOND + LOOKAHEAD
        [(audio, utterance)] = decoder.decode([MiniStep(utterance, step, last)])
        yield len(audio)


def counted(chunks: Chunks) -> Iterator[tuple[int, int]]:
    """Each chunk's samples and FLOPs."""
    next(chunks)
    while True:
        with FlopCounterMode(display=False) as counter:
            if (samples := next(chunks, None)) is None:
                return
        yield samples, counter.get_total_flops()


@torch.no_grad()
def main() -> None:
    families = {"cosyvoice3": cosy_chunks, "minicpm-o": mini_chunks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", choices=families, default="cosyvoice3")
    parser.add_argument("--seconds", type=int, default=28, choices=range(1, 81), metavar="1..80")
    parser.add_argument(
        "--voice-seconds", type=int, default=6, choices=range(1, 31), metavar="1..30"
    )
    args = parser.parse_args()
    prompt = np.zeros(args.voice_seconds * CODES_PER_SECOND, int)
    mel = np.zeros((FRAMES_PER_CODE * len(prompt), MEL_BINS), np.float32)
    voice = FlowVoice(prompt=prompt, speaker=np.ones(192, np.float32), mel=mel)
    codes, total = [0] * args.seconds * CODES_PER_SECOND, 0
    with tempfile.TemporaryDirectory() as folder:
        costs = counted(families[args.family](Path(folder), voice, codes))
        print(f"The voice's prefill, which its requests share: {next(costs)[1] / 1e12:.2f} TFLOP")
        print("chunk  seconds  TFLOP")
        for number, (samples, flops) in enumerate(costs, 1):
            print(f"{number:5}  {samples / SAMPLE_RATE:7.2f}  {flops / 1e12:5.2f}", flush=True)
            total += flops
    print(f"total  {args.seconds:7.2f}  {total / 1e12:5.2f}")


if __name__ == "__main__":
    main()
