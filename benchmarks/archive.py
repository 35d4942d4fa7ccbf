"""`omni-ray batch` against a server with `omni-ray transcribe` or `speak`, on the same folders.

`python -m benchmarks.archive FOLDER`, where the folder has recordings of speech. A command's
start is timed on one tiny file, and taken off its other times.
"""

import argparse
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import soundfile

from benchmarks.server import default_server
from omni_ray.archive.listing import RECORDINGS, list_paths
from omni_ray.cli.bench.material import SENTENCES
from omni_ray.media import samples

RATE = 16_000
CLIPS, LONG_FILES, LONG_SECONDS = 160, 4, 300
CHAPTERS, CHAPTER_SENTENCES = 16, 6


@dataclass(frozen=True)
class Corpus:
    title: str
    task: str
    folder: Path
    tiny: Path  # a folder that takes no time


def write_corpora(source: Path, folder: Path) -> list[Corpus]:
    files = list_paths([source], RECORDINGS).files
    sounds = [samples.decoded(Path(file.location).read_bytes(), RATE, 3600) for file in files]
    short, joined = [sound for sound in sounds if len(sound) <= 30 * RATE], np.concatenate(sounds)
    clips, long, texts, silence, word = places = [folder / str(n) for n in range(5)]
    for place in places:
        place.mkdir()
    for n, sound in enumerate(islice(cycle(short), CLIPS)):
        soundfile.write(clips / f"{n}.flac", sound, RATE)
    for n in range(LONG_FILES):
        turned = np.roll(joined, n * len(joined) // LONG_FILES)
        soundfile.write(long / f"{n}.flac", np.resize(turned, LONG_SECONDS * RATE), RATE)
    for n in range(CHAPTERS):
        sentences = islice(cycle(SENTENCES), n, n + CHAPTER_SENTENCES)
        (texts / f"{n}.txt").write_text(" ".join(sentences))
    soundfile.write(silence / "0.flac", np.zeros(RATE), RATE)
    (word / "0.txt").write_text("Hi.")
    return [
        Corpus(f"{CLIPS} clips", "transcribe", clips, silence),
        Corpus(f"{LONG_FILES} recordings of {LONG_SECONDS} s", "transcribe", long, silence),
        Corpus(f"{CHAPTERS} chapters", "speak", texts, word),
    ]


def timed(arguments: Sequence[object], output: Path) -> float:
    shutil.rmtree(output, ignore_errors=True)
    command = [sys.executable, "-c", "from omni_ray.cli import main; main()", *map(str, arguments)]
    started = time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    args, pool_flags = parser.parse_known_args()  # the rest go to `omni-ray batch`
    work, starts = (
        defaultdict[tuple[str, str], list[float]](list),
        defaultdict[str, list[float]](list),
    )
    with TemporaryDirectory() as folder:
        corpora, output = write_corpora(args.folder, Path(folder)), Path(folder, "output")

        def measure(way: str, arguments: Callable[[str, Path], Sequence[object]]) -> None:
            for corpus in corpora:
                start = min(timed(arguments(corpus.task, corpus.tiny), output) for _ in range(2))
                whole = timed(arguments(corpus.task, corpus.folder), output)
                starts[way].append(start)
                work[way, corpus.title].append(whole - start)
                print(f"{way}, {corpus.title}: {whole:.1f} s, less {start:.1f}", file=sys.stderr)

        def as_client(task: str, source: Path) -> Sequence[object]:
            # The same work as a batch's row, which has timed segments.
            chosen = "mp3" if task == "speak" else "verbose_json"
            return task, source, "-o", output, "--format", chosen, "--url", url

        def as_batch(task: str, source: Path) -> Sequence[object]:
            return "batch", "omni", source, output, "--task", task, *pool_flags

        for _ in range(args.rounds):
            began = time.perf_counter()
            with default_server() as server:
                starts["serve"].append(time.perf_counter() - began)
                url = server.client.base_url
                measure("server", as_client)
            measure("batch", as_batch)

    print("| Folder | Server | Batch | Throughput |\n|---|---|---|---|")
    for corpus in corpora:
        served, batched = (median(work[way, corpus.title]) for way in ("server", "batch"))
        print(f"| {corpus.title} | {served:.1f} s | {batched:.1f} s | {served / batched:.2f}× |")
    print(f"| Starting | {median(starts['serve']):.1f} s | {median(starts['batch']):.1f} s | |")


if __name__ == "__main__":
    main()
