"""`omni-ray detect`: looks for a watermark in audio files."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_options(detect: ArgumentParser) -> None:
    detect.add_argument("file", type=Path)
    detect.add_argument("--model", help="a hub id or folder (facebook/audioseal)")
    detect.set_defaults(run=run_detect)


def run_detect(args: Namespace) -> None:
    from omni_ray.config import WatermarkConfig, parse
    from omni_ray.watermark import Watermark

    config = parse(WatermarkConfig, {"model": args.model} if args.model else {}, "detect")
    with args.file.open("rb") as file:
        score, message = Watermark(config, "--model").detect(file)
    print(f"score: {score:.3f} ({'' if score > 0.5 else 'not '}watermarked)")
    print(f"message: {message} ({message:016b})")
