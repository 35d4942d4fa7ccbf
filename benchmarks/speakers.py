"""The share of words that go to the right speaker, in conversations spliced from a folder's clips.

The transcript is aligned with the turns' own words, and labels are paired with speakers one to
one. So a speaker who is split or merged costs words, and a word that is dropped does not.
"""

import argparse
import asyncio
import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import jiwer
import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.conversations import Style, Utterance, by_phone, splice
from benchmarks.server import default_args
from omni_ray.cli.bench.material import read_folder
from omni_ray.cli.reference_models import ASR_RATE
from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.media.recording import Recording
from omni_ray.messages import TranscribeOptions
from omni_ray.payload import Array
from omni_ray.pipeline import Job, Pipeline
from omni_ray.pipeline.speakers import KnownSpeaker, find_speakers, transcribe_speakers
from omni_ray.pipeline.transcripts import transcribe_audio

TARGET = 0.95
STYLES = {
    "Turns of 1 to 8 s, gaps of 0 to 1 s": Style(),
    "Turns of 1 to 2 s": Style(turn=(1, 1.8)),
    "No gaps": Style(gap=(0, 0)),
    "8 kHz µ-law": Style(phone=True),
}
ENGLISH = TranscribeOptions(language="en")
WORD = re.compile(r"[\w']+")
POOL = ThreadPoolExecutor(1)
Clips = Mapping[str, Sequence[Utterance]]  # by speaker
Said = Sequence[tuple[str, str]]  # a speaker and their text, in order


async def read_clips(pipeline: Pipeline, folder: Path, wanted: Sequence[str]) -> Clips:
    """The English clips that have a `speaker`, with the times of their words."""
    lines = filter(bytes.strip, (folder / "manifest.jsonl").read_bytes().splitlines())
    clips, timed = defaultdict(list), replace(ENGLISH, words=True)
    for clip, entry in zip(read_folder(folder), map(json.loads, lines), strict=True):
        speaker = entry.get("speaker")
        if speaker and speaker in (wanted or [speaker]) and clip.language == "en":
            chunks = transcribe_audio(pipeline, Job(seed=0), clip.audio, ASR_RATE, timed, POOL)
            words = [word async for chunk in chunks for word in chunk.words or ()]
            clips[speaker].append(Utterance(speaker, clip.audio, words))
    return clips


def recorded(audio: Array) -> Recording:
    recording = Recording(ASR_RATE)
    recording.append(audio)
    return recording


async def labels_of(
    pipeline: Pipeline, audio: Array, known: Sequence[KnownSpeaker] = ()
) -> set[str]:
    (turns,) = await find_speakers(pipeline, Job(), [recorded(audio)], known, POOL)
    return {turn.speaker for turn in turns}


async def diarize(pipeline: Pipeline, audio: Array) -> Said:
    recording, job = recorded(audio), Job(seed=0)
    (turns,) = await find_speakers(pipeline, job, [recording], [], POOL)
    chunks = transcribe_speakers(pipeline, job, recording, turns, ENGLISH, POOL)
    return [(str(chunk.speaker), chunk.text) async for chunk in chunks]


def score(truth: Said, found: Said) -> Counter[str]:
    real, heard = (
        [(speaker, word) for speaker, text in said for word in WORD.findall(text.lower())]
        for said in (truth, found)
    )
    reference, hypothesis = (" ".join(word for _, word in each) for each in (real, heard))
    aligned = jiwer.process_words(reference, hypothesis)
    pairs = Counter(
        (real[part.ref_start_idx + n][0], heard[part.hyp_start_idx + n][0])
        for part in aligned.alignments[0]
        if part.type in ("equal", "substitute")
        for n in range(part.ref_end_idx - part.ref_start_idx)
    )
    speakers, labels = ({speaker for speaker, _ in said} for said in (truth, found))
    table = np.array([[pairs[speaker, label] for label in labels] for speaker in speakers])
    return Counter(
        right=int(table[linear_sum_assignment(table, maximize=True)].sum()),
        aligned=pairs.total(),
        words=len(real),
        errors=aligned.substitutions + aligned.deletions + aligned.insertions,
        counted=int(len(labels) == len(speakers)),
    )


async def conversations(pipeline: Pipeline, clips: Clips, style: Style, count: int) -> Counter[str]:
    total, random = Counter[str](), np.random.default_rng(0)
    for number in range(count):
        speakers = random.choice(list(clips), min(2 + number % 3, len(clips)), replace=False)
        audio, turns = splice({speaker: clips[speaker] for speaker in speakers}, style, random)
        truth = [(turn.speaker, "".join(word.word for word in turn.words)) for turn in turns]
        total += score(truth, await diarize(pipeline, audio))
    return total


async def alone_and_known(pipeline: Pipeline, clips: Clips) -> None:
    """Each speaker by themselves. A reference is 2 to 10 s of a clip that is not in the audio."""
    several = {speaker: own for speaker, own in clips.items() if len(own) > 1}
    known = [
        KnownSpeaker(speaker, recorded(own[0].audio[: 10 * ASR_RATE]))
        for speaker, own in several.items()
    ]
    print("\n| One speaker | Stays one | Named by a reference | Given another's name |")
    print("|---|---|---|---|")
    for name, channel in (("As recorded", np.asarray), ("8 kHz µ-law", by_phone)):
        one = named = misnamed = 0
        for reference, own in zip(known, several.values(), strict=True):
            audio = channel(np.concatenate([clip.audio for clip in own[1:]]))
            others = [each for each in known if each is not reference]
            one += len(await labels_of(pipeline, audio)) == 1
            named += await labels_of(pipeline, audio, [reference]) == {reference.name}
            misnamed += bool(await labels_of(pipeline, audio, others) & several.keys())
        print(f"| {name} |", *(f"{n} of {len(known)} |" for n in (one, named, misnamed)))


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips, with a `speaker` in its manifest.jsonl")
    parser.add_argument("--count", type=int, default=12, help="conversations of each kind")
    parser.add_argument("--speakers", nargs="*", default=[], help="only these, as of one sex")
    args = parser.parse_args()
    pipeline = load_pipeline(Args(asr=default_args().roles["asr"]))
    clips = await read_clips(pipeline, args.folder, args.speakers)
    print("| Conversations | Words | Right speaker | Right count | WER |\n|---|---|---|---|---|")
    overall = Counter[str]()
    for name, style in STYLES.items():
        overall += (total := await conversations(pipeline, clips, style, args.count))
        right, wer = total["right"] / total["aligned"], total["errors"] / total["words"]
        counted = f"{total['counted']} of {args.count}"
        print(f"| {name} | {total['aligned']} | {right:.1%} | {counted} | {wer:.1%} |", flush=True)
    await alone_and_known(pipeline, clips)
    if (share := overall["right"] / overall["aligned"]) < TARGET:
        sys.exit(f"{share:.1%} of words went to the right speaker; the target is {TARGET:.0%}")


if __name__ == "__main__":
    asyncio.run(main())
