"""Word error rate of the default config, beside faster-whisper on the same weights.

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

from benchmarks.server import default_server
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


def compare(client: OpenAI, folder: Path, scratch: str) -> dict[str, float]:
    """Prints the table, and returns how far we are behind in each group of clips."""
    checkpoint = Checkpoint.locate(client.models.retrieve("whisper-1").id)
    spellings = checkpoint.optional_json("normalizer.json")
    clips = [json.loads(line) for line in (folder / "manifest.jsonl").read_text().splitlines()]
    theirs = reference(checkpoint, scratch)

    def ours(path: Path, language: str) -> str:
        return client.audio.transcriptions.create(file=path, model="", language=language).text

    gaps = {}
    print("| Clips | omni-ray | faster-whisper |\n|---|---|---|")
    for name, english in (("English", True), ("Other languages", False)):
        if group := [clip for clip in clips if (clip["language"] == "en") == english]:
            a, b = (error_rate(system, folder, group, spellings) for system in (ours, theirs))
            print(f"| {name} ({len(group)}) | {a:.1%} | {b:.1%} |", flush=True)
            gaps[name] = a - b
    return gaps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with default_server() as server, tempfile.TemporaryDirectory() as scratch:
        gaps = compare(server.client, folder, scratch)
    if gaps.get("English", 0) > TOLERANCE:
        sys.exit("English is more than one point behind")


if __name__ == "__main__":
    main()
