"""Whether hard recordings are transcribed as well as the clips that they are spliced from."""

import argparse
import asyncio
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from rapidfuzz import fuzz

from benchmarks.cuts import asr_pipeline
from benchmarks.recording_cases import Case, Splicer
from omni_ray.cli.bench.material import read_folder
from omni_ray.cli.reference_models import ASR_RATE, MODELS
from omni_ray.media.recording import Recording
from omni_ray.media.samples import decoded
from omni_ray.media.windows import windows
from omni_ray.messages import TranscribeOptions, TranscriptChunk
from omni_ray.payload import Array
from omni_ray.pipeline import Job, Pipeline
from omni_ray.pipeline.transcripts import joined_text
from omni_ray.runtime.streams import stream_of
from omni_ray.text.overlap import letters

LEAST_MATCH = 70  # percent of a clip's letters
EXTRA_SHARE, EXTRA_LETTERS = 0.1, 8  # that a transcript may have, beyond its clips'


def transcribe(pipeline: Pipeline, audio: Array, **options: str) -> list[TranscriptChunk]:
    async def collect() -> list[TranscriptChunk]:
        chunks = pipeline.transcribe(Job(seed=1), stream_of(found), TranscribeOptions.of(options))
        return [chunk async for chunk in chunks if chunk.text]

    with closing(Recording(ASR_RATE)) as recording:
        recording.append(audio)
        found = [window for step in windows(recording, 30) for window in step]
    return asyncio.run(collect())


def fault(case: Case, chunks: Sequence[TranscriptChunk], alone: Sequence[str]) -> str | None:
    """What is wrong, if anything. `alone` is the transcript of each clip by itself."""
    text = letters(joined_text(chunks))
    for clip, own in zip(case.said, alone, strict=True):
        wanted = (letters(own), letters(clip.text))
        if max(fuzz.partial_ratio(it, text.ljust(len(it))) for it in wanted) < LEAST_MATCH:
            return f"lost {clip.name}"
    allowed = case.languages | {clip.language for clip in case.said}
    if others := {chunk.language for chunk in chunks} - allowed:
        return f"has words in {others}"
    pairs = zip(case.said, alone, strict=True)
    expected = sum(max(len(letters(own)), len(letters(clip.text))) for clip, own in pairs)
    if not case.languages and len(text) > expected * (1 + EXTRA_SHARE) + EXTRA_LETTERS:
        return "has extra words"
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips in several languages, with a manifest")
    parser.add_argument("--sounds", type=Path, nargs="*", default=[], help="music and animals")
    parser.add_argument("--model", default=MODELS["asr"])
    parser.add_argument("--cases", type=int, default=20, help="of each kind")
    parser.add_argument("--kinds", nargs="*", help="by default, all")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    clips, pipeline = read_folder(args.folder), asr_pipeline(model=args.model)
    sounds = [decoded(path.read_bytes(), ASR_RATE, 3600) for path in args.sounds]
    splicer, alone, misses = Splicer(clips, sounds, args.seed), dict[str, str](), 0
    print("| Kind | Right |\n|---|---|")
    for kind, make in splicer.kinds().items():
        if args.kinds and kind not in args.kinds:
            continue
        right = 0
        for case in (make() for _ in range(args.cases)):
            for clip in case.said:
                if clip.name not in alone:
                    alone[clip.name] = joined_text(
                        transcribe(pipeline, clip.audio, language=clip.language)
                    )
            chunks = transcribe(pipeline, case.audio, prompt=case.prompt)
            if problem := fault(case, chunks, [alone[clip.name] for clip in case.said]):
                print(f"{case.name} {problem}: {joined_text(chunks)}", file=sys.stderr)
            right += not problem
        misses += args.cases - right
        print(f"| {kind} | {right} of {args.cases} |", flush=True)
    if misses:
        sys.exit(f"{misses} missed")


if __name__ == "__main__":
    main()
