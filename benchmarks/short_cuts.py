"""Whisper's word errors on speech of 0.3 to 1.5 s, by default and with `padding: full`."""

import argparse
import asyncio
import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean

import jiwer
from pydantic import BaseModel
from tqdm import tqdm
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

from benchmarks.cuts import asr_pipeline, short_cuts, transcribed
from omni_ray.cli.bench.material import Clip, read_folder

MODELS = [f"openai/whisper-{size}" for size in ("tiny", "base", "small", "large-v3-turbo")]
TOLERANCE = 0.03  # of the words; rounding alone changes a few that the model is unsure of
normalised = EnglishTextNormalizer({})


class Result(BaseModel):
    text: str
    cpu_seconds: float


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips, with a manifest.jsonl")
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--engine", choices=("onnx", "torch"), default="onnx")
    parser.add_argument("--count", type=int, default=100, help="how many cuts")
    parser.add_argument("--tuning", action="store_true", help="cut the half that is for tuning")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("bench-results/short-cuts"),
        help="keeps the cuts and the results of `full`, for later runs",
    )
    args = parser.parse_args()
    kept = args.output / f"{args.folder.resolve().name}-{args.count}{'-tuning' * args.tuning}"
    if not (kept / "manifest.jsonl").exists():
        save(short_cuts(read_folder(args.folder), args.count, half=int(args.tuning)), kept)
    cuts, behind = read_folder(kept), []
    words = sum(len(normalised(cut.text).split()) for cut in cuts)
    print(f"{len(cuts)} cuts, {words} words\n")
    print("| Model | Word errors | With `full` | Invented words | With `full` | `full` costs |")
    print("|---|---|---|---|---|---|")
    for model in args.models:
        file = kept / f"{model.replace('/', '--')}-{args.engine}-full.jsonl"
        default = list(results(cuts, model, args.engine, "sampled"))
        full = full_results(cuts, model, args.engine, file)
        scores = [score(cuts, each) for each in (default, full)]
        errors = [each.substitutions + each.deletions + each.insertions for each in scores]
        cost = mean(r.cpu_seconds for r in full) / mean(r.cpu_seconds for r in default)
        cells = [model, *errors, *(each.insertions for each in scores), f"{cost:.1f}x"]
        print("|", *(f"{cell} |" for cell in cells), flush=True)
        if scores[0].wer > scores[1].wer + TOLERANCE:
            behind.append(model)
    if behind:
        sys.exit(f"More than {TOLERANCE:.0%} of the words behind `full`: {', '.join(behind)}")


def save(cuts: Sequence[Clip], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for cut in cuts:
        (folder / cut.name).write_bytes(cut.data)
    lines = [json.dumps({"file": cut.name, "text": cut.text}) for cut in cuts]
    (folder / "manifest.jsonl").write_text("\n".join(lines))


def results(cuts: Sequence[Clip], model: str, engine: str, padding: str) -> Iterator[Result]:
    pipeline = asr_pipeline(model=model, engine=engine, padding=padding)
    with asyncio.Runner() as runner:
        for cut in tqdm(cuts, f"{model}, {padding}"):
            start = time.process_time()
            text = runner.run(transcribed(pipeline, cut.audio)).text
            yield Result(text=text, cpu_seconds=time.process_time() - start)


def full_results(cuts: Sequence[Clip], model: str, engine: str, file: Path) -> list[Result]:
    """Goes on from those in `file`, since a large model takes most of an hour on a CPU."""
    with file.open("a", buffering=1, encoding="utf-8") as lines:
        if left := cuts[len(file.read_bytes().splitlines()) :]:
            for result in results(left, model, engine, "full"):
                print(result.model_dump_json(), file=lines)
    return [Result.model_validate_json(line) for line in file.read_bytes().splitlines()]


def score(cuts: Sequence[Clip], heard: Sequence[Result]) -> jiwer.WordOutput:
    said = [normalised(cut.text) for cut in cuts]
    return jiwer.process_words(said, [normalised(each.text) for each in heard])


if __name__ == "__main__":
    main()
