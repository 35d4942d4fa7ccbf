"""Tokens a second of the CPU chat engines, and of CTranslate2, on the default LLM."""

import asyncio
import time
from collections.abc import Callable

import ctranslate2
from transformers import AutoTokenizer

from benchmarks.baselines import converted
from omni_ray.checkpoint import TOKENIZER_FILES, Checkpoint
from omni_ray.engines.base import DecoderSpec, Engine, EngineOptions
from omni_ray.engines.factory import load_engine
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import Sampling
from omni_ray.runtime.threads import default_threads
from omni_ray.stages import Runtime

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Here is a short story about a lighthouse keeper who had never seen the sea. " * 2
TOKENS = 64


def report(name: str, generate: Callable[[int], object]) -> None:
    def rate(requests: int) -> float:
        started = time.perf_counter()
        generate(requests)
        return requests * TOKENS / (time.perf_counter() - started)

    alone, together = (max(rate(requests) for _ in range(2)) for requests in (1, 8))
    print(f"| {name} | {alone:.0f} | {together:.0f} |", flush=True)


def runner(engine: Engine, prompt: list[int]) -> Callable[[int], None]:
    async def one() -> None:
        async for _ in engine.generate(Prompt(prompt), Sampling(TOKENS, temperature=0)):
            pass

    async def many(requests: int) -> None:
        await asyncio.gather(*(one() for _ in range(requests)))

    return lambda requests: asyncio.run(many(requests))


def main() -> None:
    checkpoint, threads = Checkpoint.locate(MODEL), default_threads()
    folder = checkpoint.gather([*TOKENIZER_FILES, "model.safetensors"])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    decoder = DecoderSpec(checkpoint, checkpoint.json("config.json"))
    print("| Engine | 1 request | 8 requests |\n|---|---|---|")
    for engine in ("onnx", "torch"):
        for precision in ("int8", "float32"):
            fields = {"engine": engine, "precision": precision, "prefix_tokens": 0}
            fields["prompt_lookup"] = False  # the prompt repeats itself, which would flatter onnx
            options = EngineOptions.model_validate(fields)
            loaded = load_engine(decoder, options, Runtime("thinker", threads))
            report(f"{engine}, {precision}", runner(loaded, tokenizer.encode(PROMPT)))
    with converted(folder) as int8:
        generator = ctranslate2.Generator(int8, intra_threads=threads)
    fixed = {"min_length": TOKENS, "max_length": TOKENS, "include_prompt_in_result": False}
    prompt = tokenizer.tokenize(PROMPT)
    report("CTranslate2, int8", lambda n: generator.generate_batch([prompt] * n, **fixed))


if __name__ == "__main__":
    main()
