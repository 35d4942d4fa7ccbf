"""Word error rate of a running server, beside faster-whisper on the same weights.

    python -m benchmarks.accuracy FOLDER

FOLDER has a manifest.jsonl whose lines give a `file`, its `text` and its `language`.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jiwer
from ctranslate2.converters import TransformersConverter
from faster_whisper import WhisperModel
from openai import OpenAI
from transformers.models.whisper.english_normalizer import (
    BasicTextNormalizer,
    EnglishTextNormalizer,
)

from omni_ray.checkpoint import TOKENIZER_FILES, Checkpoint

TOLERANCE = 0.01
UNSPACED = ("zh", "ja", "th")
Transcriber = Callable[[Path, str], str]


def reference(checkpoint: Checkpoint, scratch: str) -> Transcriber:
    folder = checkpoint.gather([*TOKENIZER_FILES, "generation_config.json", "model.safetensors"])
    converter = TransformersConverter(str(folder), copy_files=["tokenizer.json"])
    model = WhisperModel(converter.convert(scratch, quantization="int8", force=True), "cpu")

    def transcribe(path: Path, language: str) -> str:
        segments, _ = model.transcribe(str(path), language=language, beam_size=1)
        return "".join(segment.text for segment in segments)

    return transcribe


def error_rate(transcribe: Transcriber, folder: Path, clips: list[Any], spellings: Any) -> float:
    def normal(text: str, language: str) -> str:
        if language == "en":
            return str(EnglishTextNormalizer(spellings)(text))
        plain = BasicTextNormalizer()(text)
        return " ".join(plain.replace(" ", "")) if language in UNSPACED else str(plain)

    said = [normal(clip["text"], clip["language"]) for clip in clips]
    heard = [normal(transcribe(folder / c["file"], c["language"]), c["language"]) for c in clips]
    return float(jiwer.wer(said, heard))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    args = parser.parse_args()
    client = OpenAI(base_url=args.url, api_key="none")
    checkpoint = Checkpoint.locate(client.models.retrieve("whisper-1").id)
    spellings = checkpoint.optional_json("normalizer.json")
    clips = [json.loads(line) for line in (args.folder / "manifest.jsonl").read_text().splitlines()]

    def ours(path: Path, language: str) -> str:
        return client.audio.transcriptions.create(file=path, model="", language=language).text

    groups = {
        "English": [clip for clip in clips if clip["language"] == "en"],
        "Other": [clip for clip in clips if clip["language"] != "en"],
    }
    gaps = {}
    with tempfile.TemporaryDirectory() as scratch:
        theirs = reference(checkpoint, scratch)
        print("| Clips | omni-ray | faster-whisper |\n|---|---|---|")
        for name, group in groups.items():
            if group:
                a, b = (error_rate(t, args.folder, group, spellings) for t in (ours, theirs))
                print(f"| {name} ({len(group)}) | {a:.1%} | {b:.1%} |", flush=True)
                gaps[name] = a - b
    if gaps.get("English", 0) > TOLERANCE:
        sys.exit("English is more than one point behind")


if __name__ == "__main__":
    main()
