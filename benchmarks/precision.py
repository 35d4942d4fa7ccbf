"""What fewer bits cost in quality: Piper's int8 flow, and an LLM's weights in 8 and 4 bits."""

import argparse
import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.signal import stft
from scipy.special import log_softmax
from tokenizers import Tokenizer

from benchmarks.server import default_args
from omni_ray.checkpoint import Checkpoint
from omni_ray.cli import reference_models
from omni_ray.cli.bench.material import QUESTIONS, SENTENCES, read_folder
from omni_ray.config import Args
from omni_ray.engines.base import DecoderSpec, EngineOptions
from omni_ray.engines.onnx.runner import OnnxRunner
from omni_ray.engines.prompt import Prompt
from omni_ray.in_process import load_pipeline
from omni_ray.messages import TextInput
from omni_ray.payload import Array
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime import Runtime
from omni_ray.runtime.streams import stream_of
from omni_ray.runtime.threads import default_threads
from omni_ray.text.wer import error_rate

FFT, HOP, RANGE_DB = 1024, 256, 80
PIPER_RATE = 22_050
PASSAGE, TIMED_STEPS = 256, 16  # tokens
LLM_PRECISIONS: dict[str, dict[str, object]] = {
    "float32": {"precision": "float32"},
    "int8": {},
    "weight_bits: 4": {"weight_bits": 4},
}


def spectral_distance(reference: Array, other: Array) -> float:
    """The log-spectral distance in dB: each frame's RMS difference, averaged over the frames."""
    both = stft(np.stack([reference, other]), nperseg=FFT, noverlap=FFT - HOP)[2]
    decibels = 20 * np.log10(np.abs(both) + 1e-12)
    first, second = np.maximum(decibels, decibels[0].max() - RANGE_DB)
    return float(np.sqrt(np.mean((first - second) ** 2, axis=0)).mean())


def speak(pipeline: Pipeline, text: str, voice: str, seed: int) -> Array:
    async def gather() -> list[Array]:
        chunks = pipeline.speak(Job(seed=seed), stream_of([TextInput(text=text)]), Voice(voice))
        return [chunk.audio async for chunk in chunks]

    return np.concatenate(asyncio.run(gather()))


def round_trip_wer(texts: Sequence[str], clips: Sequence[Array]) -> float:
    heard = [reference_models.transcribe(clip, PIPER_RATE) for clip in clips]
    return error_rate((text, words, "en") for text, words in zip(texts, heard, strict=True))


def report_speech() -> None:
    """With no noise in the durations, another seed has the same timing, so it gives a scale."""
    tts, texts = default_args().roles["tts"], SENTENCES + QUESTIONS
    options = {"model": tts.model, **tts.options, "noise_w": 0}
    exact, int8 = (
        load_pipeline(Args.model_validate({"tts": options | {"precision": precision}}))
        for precision in ("float32", "int8")
    )
    print("| Voice | int8, dB | Its worst | Another seed, dB | WER, float32 | WER, int8 |")
    print("|---" * 6 + "|")
    for voice in exact.spec("speak").voices:
        reference, rounded, reseeded = (
            [speak(pipeline, text, voice, seed) for text in texts]
            for pipeline, seed in ((exact, 1), (int8, 1), (exact, 2))
        )
        own, other = (list(map(spectral_distance, reference, it)) for it in (rounded, reseeded))
        distances = f"{np.mean(own):.1f} | {max(own):.1f} | {np.mean(other):.1f}"
        rates = (f"{round_trip_wer(texts, clips):.1%}" for clips in (reference, rounded))
        print(f"| {voice} | {distances} | {' | '.join(rates)} |", flush=True)


def perplexity(runner: OnnxRunner, tokens: Sequence[int]) -> float:
    losses: list[float] = []
    for start in range(0, len(tokens) - 1, PASSAGE):
        passage = tokens[start : start + PASSAGE + 1]
        runner.recall("passage", Prompt(passage))
        (logits,) = runner.verify({"passage": passage[:-1]})
        runner.release("passage")
        losses += list(-log_softmax(logits, axis=1)[range(len(logits)), passage[1:]])
    return float(np.exp(np.mean(losses)))


def decode_rate(runner: OnnxRunner) -> float:
    runner.prefill("timed", Prompt([0, 0]), [0, 0])
    started = time.perf_counter()
    for token in range(TIMED_STEPS):
        runner.decode({"timed": token})
    return TIMED_STEPS / (time.perf_counter() - started)


def report_llm(model: str, text: str) -> None:
    checkpoint = Checkpoint.locate(model)
    tokens = Tokenizer.from_file(str(checkpoint.path("tokenizer.json"))).encode(text).ids
    decoder = DecoderSpec(checkpoint, checkpoint.json("config.json"))
    print(f"| Weights | Perplexity, on {len(tokens)} tokens | Tokens a second |\n|---|---|---|")
    for name, fields in LLM_PRECISIONS.items():
        options = EngineOptions.model_validate(fields | {"prefix_tokens": 0})
        runner = OnnxRunner(decoder, options, Runtime("thinker", default_threads()))
        print(f"| {name} | {perplexity(runner, tokens):.2f} | {decode_rate(runner):.3g} |")
        del runner  # two of a large model would not fit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips, whose English transcripts the LLM reads")
    parser.add_argument("--llm", help="measure only this LLM")
    options = parser.parse_args()
    text = " ".join(clip.text for clip in read_folder(options.folder) if clip.language == "en")
    if not options.llm:
        report_speech()
        print()
    report_llm(options.llm or default_args().roles["llm"].model, text.lower())


if __name__ == "__main__":
    main()
