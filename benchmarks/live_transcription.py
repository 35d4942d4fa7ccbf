"""Live transcription beside whole files: word error rates, and the delay of captions."""

import argparse
import asyncio
import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein
from tqdm import tqdm

from benchmarks.cuts import asr_pipeline, quietest
from benchmarks.live_session import LiveSession, Models
from benchmarks.server import default_args
from omni_ray.api.realtime.jobs import TranscribeRequest
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.cli.bench.material import Clip, read_folder, spread
from omni_ray.config import Args
from omni_ray.media.raw import pack
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.messages import TranscribeOptions, TranscriptChunk
from omni_ray.payload import Array
from omni_ray.pipeline.timed_text import TimedUnit, timed_units
from omni_ray.text.overlap import letters, units
from omni_ray.text.wer import error_rate

LONGEST_CLIP, HESITATION = 20, 0.75  # seconds
TOLERANCE, TARGET_DELAY = 0.01, 1.5
INPUTS: dict[str, dict[str, Any]] = {
    "server_vad": {},
    "manual": {"turn_detection": None},
    "pcmu": {"format": {"type": "audio/pcmu"}},
}


async def whole(models: Models, clip: Clip) -> list[TimedUnit]:
    result = await models.run(TranscribeRequest(pack(clip.audio), TranscribeOptions(words=True)))
    return timed_units([TranscriptChunk.of(chunk) for chunk in result.chunks])


def hesitant(clip: Clip, words: Sequence[TimedUnit]) -> Array:
    """The clip, with a pause after one third and after two thirds of its words."""
    before = {len(words) // 3, 2 * len(words) // 3}
    cuts = sorted(quietest(clip.audio, words[number].start) for number in before)
    silence = np.zeros(int(HESITATION * SAMPLE_RATE), np.float32)
    pieces = np.split(clip.audio, cuts)
    return np.concatenate([part for piece in pieces for part in (piece, silence)])


def transcript(session: LiveSession) -> str:
    return " ".join(event["transcript"] for _, event in session.of("transcription.completed"))


def captions(session: LiveSession) -> str:
    """The deltas, as a client that only appends them shows them."""
    turns = defaultdict[str, str](str)
    for _, event in session.of("transcription.delta"):
        turns[event["item_id"]] += event["delta"]
    return " ".join(turns.values())


def delays(session: LiveSession, words: Sequence[TimedUnit]) -> list[float]:
    """From the end of each word of the whole file's transcript to its delta, if one has it."""
    deltas = session.of("transcription.delta")
    sent = [(at, letters(unit)) for at, event in deltas for unit in units(event["delta"])]
    said = [letters(word.text) for word in words]
    blocks = Levenshtein.opcodes(said, [text for _, text in sent]).as_matching_blocks()
    pairs = [(block.a + n, block.b + n) for block in blocks for n in range(block.size)]
    return [sent[theirs][0] - words[ours].end for ours, theirs in pairs if said[ours]]


def wer(clips: Sequence[Clip], texts: Sequence[str]) -> float:
    return error_rate((c.text, text, c.language) for c, text in zip(clips, texts, strict=True))


async def measure(models: Models, clips: list[Clip], kind: str, with_pauses: int) -> bool:
    """Print the figures. Return whether live transcription is within a point of whole files."""
    timed = {clip.name: await whole(models, clip) for clip in tqdm(clips, "whole files")}

    def whole_wer(some: Sequence[Clip]) -> float:
        return wer(some, ["".join(word.text for word in timed[clip.name]) for clip in some])

    async def live(audio: Sequence[Array], captions: bool, context: bool) -> list[LiveSession]:
        sessions = [LiveSession(models, INPUTS[kind], captions, context) for _ in audio]
        for session, sound in zip(tqdm(sessions, "live"), audio, strict=True):
            await session.say(sound)
        return sessions

    paused = spread([clip for clip in clips if len(timed[clip.name]) >= 12], with_pauses)
    rows = [("As recorded", clips, [clip.audio for clip in clips])]
    if paused:
        rows.append(("With two pauses", paused, [hesitant(c, timed[c.name]) for c in paused]))
    print("| Word error rate | Whole files | Live | Live, each turn alone |\n|---|---|---|---|")
    for name, some, audio in rows:
        rates = [whole_wer(some)]
        for context in (True, False):
            rates.append(wer(some, [transcript(s) for s in await live(audio, False, context)]))
        print(f"| {name} ({len(some)}) |", *(f"{rate:.1%} |" for rate in rates), flush=True)

    sessions = await live([clip.audio for clip in clips], True, True)
    waits = [d for c, s in zip(clips, sessions, strict=True) for d in delays(s, timed[c.name])]
    gaps = [b[0] - a[0] for s in sessions for a, b in pairwise(s.of("transcription.delta"))]
    cost = sum(s.cpu_seconds for s in sessions) / sum(clip.seconds for clip in clips)
    completed = wer(clips, [transcript(session) for session in sessions])
    print(
        f"\nWith captions: word error rate {wer(clips, [captions(s) for s in sessions]):.1%} "
        f"for the deltas and {completed:.1%} for the transcripts.",
        f"Delay of a word: median {np.median(waits):.2f} s, p95 {np.percentile(waits, 95):.2f} s; "
        f"{np.mean(np.array(waits) <= TARGET_DELAY):.0%} of {len(waits)} within {TARGET_DELAY} s.",
        f"Between deltas: median {np.median(gaps):.2f} s.",
        f"Finished jobs took {cost:.2f} core-seconds for a second of audio.",
        sep="\n",
    )
    return completed <= whole_wer(clips) + TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips, with a manifest.jsonl")
    parser.add_argument("--model", default=default_args().roles["asr"].model)
    parser.add_argument("--language", default="en", help="which of the folder's clips to take")
    parser.add_argument("--input", choices=INPUTS, default="server_vad")
    parser.add_argument("--clips", type=int, default=1000, help="at most so many")
    parser.add_argument("--with-pauses", type=int, default=24, help="clips to insert pauses in")
    args = parser.parse_args()
    fitting = [clip for clip in read_folder(args.folder) if clip.seconds <= LONGEST_CLIP]
    clips = spread([clip for clip in fitting if clip.language == args.language], args.clips)
    if not clips:
        sys.exit(f"The folder has no clip in '{args.language}' of up to {LONGEST_CLIP} s")
    service = Service(asr_pipeline(model=args.model), Args(asr=args.model), Signer("benchmark"))
    if not asyncio.run(measure(Models(service), clips, args.input, args.with_pauses)):
        sys.exit("Live transcription is more than one point behind whole files")


if __name__ == "__main__":
    main()
