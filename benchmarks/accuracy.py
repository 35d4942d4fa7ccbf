"""Whisper's word error rate with each kind of padding, beside faster-whisper."""

import argparse
import sys
from pathlib import Path

from faster_whisper import WhisperModel
from tqdm import tqdm

from benchmarks.baselines import converted, files, transcribe
from benchmarks.server import default_args, default_server
from omni_ray.cli.bench.material import QUESTIONS, SENTENCES, read_folder, spoken
from omni_ray.cli.bench.requests import Requests
from omni_ray.cli.client import Client
from omni_ray.cli.eval.asr.evaluation import read_spellings
from omni_ray.text.wer import error_rate

TOLERANCE = 0.01


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="clips, with a manifest.jsonl")
    parser.add_argument("--model", default=default_args().roles["asr"].model)
    args = parser.parse_args()
    recorded, transcripts = read_folder(args.folder), []
    clips = recorded + spoken(SENTENCES + QUESTIONS)
    for padding in ("sampled", "full"):
        with default_server(ray=False, asr={"model": args.model, "padding": padding}) as server:
            requests = Requests(Client(str(server.client.base_url)), {"transcribe": ""})
            transcripts.append([requests.transcription(c).transcript for c in tqdm(clips, padding)])
    with converted(folder := files("asr", args.model)) as int8:
        theirs = WhisperModel(int8, "cpu")
    transcripts.append([transcribe(theirs, clip) for clip in tqdm(clips, "faster-whisper")])
    listed = folder / "normalizer.json"
    spellings = read_spellings(listed) if listed.exists() else None

    english = [n for n, clip in enumerate(recorded) if clip.language == "en"]
    others = [n for n in range(len(recorded)) if n not in english]
    groups = {"English": english, "Other languages": others}
    groups["Spoken by Piper"] = list(range(len(recorded), len(clips)))
    behind = []
    print("| Clips | omni-ray | With `padding: full` | faster-whisper |\n|---|---|---|---|")
    for name, group in groups.items():
        if group:
            rates = []
            for texts in transcripts:
                cases = [(clips[n].text, texts[n] or "", clips[n].language) for n in group]
                rates.append(error_rate(cases, spellings))
            print(f"| {name} ({len(group)}) |", *(f"{rate:.1%} |" for rate in rates))
            if rates[0] > rates[-1] + TOLERANCE:
                behind.append(name)
    if behind:
        sys.exit(f"More than one point behind: {', '.join(behind)}")


if __name__ == "__main__":
    main()
