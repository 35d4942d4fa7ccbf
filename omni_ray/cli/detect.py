"""`omni-ray detect`: looks for a watermark in audio files."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from omni_ray.errors import ConfigError, InvalidRequest

if TYPE_CHECKING:
    from omni_ray.config import WatermarkMethod
    from omni_ray.watermark.detection import Detection, WatermarkDetector

    Detectors = dict[WatermarkMethod, WatermarkDetector]


def add_options(detect: ArgumentParser) -> None:
    detect.add_argument("files", type=Path, nargs="+", metavar="FILE")
    detect.add_argument(
        "--method",
        choices=("perth", "audioseal"),
        help="the watermark to look for (that of --model, or else each whose weights can be had)",
    )
    detect.add_argument("--model", help="a hub id or folder with the weights (the makers' own)")
    detect.add_argument("--json", action="store_true", help="print a line of JSON for each file")
    detect.set_defaults(run=run_detect)


def run_detect(args: Namespace) -> None:
    """A bad file is named, stops nothing, and makes the exit status 1."""
    detectors, failed = _load_detectors(args.method, args.model), 0
    for path in args.files:
        try:
            method, found = _best_detection(path, detectors)
        except (InvalidRequest, OSError) as error:
            reason = error.strerror if isinstance(error, OSError) else error.message
            problem = f"omni-ray: {path}: {reason or error}"
            if len(args.files) == 1:
                sys.exit(problem)
            print(problem, file=sys.stderr)
            failed += 1
            continue
        if args.json:
            print(_as_json(path, method, found), flush=True)
        elif len(args.files) == 1:
            print(*_facts(method, found), sep="\n")
        else:
            print(f"{path}: {', '.join(_facts(method, found))}", flush=True)
    if failed:
        sys.exit(f"omni-ray: {failed} of {len(args.files)} files could not be read")


def _load_detectors(method: "WatermarkMethod | None", model: str | None) -> "Detectors":
    from omni_ray.checkpoint import Checkpoint, hub
    from omni_ray.config import WatermarkConfig, parse
    from omni_ray.watermark import NO_AUDIOSEAL, Watermark, has_audioseal, perth

    def load(method: "WatermarkMethod") -> "WatermarkDetector":
        settings = {"method": method, "model": model} if model else method
        config = parse(WatermarkConfig, settings, "detect")
        return Watermark(config, "--model" if model else method).detector()

    if model and not method:
        method = "perth" if perth.FILE in Checkpoint.locate(model).files else "audioseal"
    if method != "perth" and not has_audioseal():
        if method:
            raise ConfigError(NO_AUDIOSEAL)
        method = "perth"
    if method:
        return {method: load(method)}
    detectors: Detectors = {}
    for each in ("perth", "audioseal"):
        try:
            with hub.without_retries():  # or a machine with no network would wait for minutes
                detectors[each] = load(each)
        except ConfigError as error:
            print(f"omni-ray: not looking for {error.message}", file=sys.stderr)
    if not detectors:
        raise ConfigError("no detector could be loaded")
    return detectors


def _best_detection(path: Path, detectors: "Detectors") -> tuple["WatermarkMethod", "Detection"]:
    """The method with the highest score, and what it found."""
    from omni_ray.watermark.detection import detect_in

    found = {}
    for method, detector in detectors.items():
        with path.open("rb") as file:
            found[method] = detect_in(file, detector)
    return max(found.items(), key=lambda pair: pair[1].score.value if pair[1].score else -1)


def _facts(method: str, found: "Detection") -> list[str]:
    if not found.score:
        return [f"score: none ({found.verdict})"]
    score, message = found.score
    bits = [] if message is None else [f"message: {message} ({message:016b})"]
    return [f"score: {score:.3f} ({found.verdict})", *bits, f"method: {method}"]


def _as_json(path: Path, method: str, found: "Detection") -> str:
    score, message = found.score or (None, None)
    fields = {"verdict": found.verdict, "method": method, "score": score, "message": message}
    return json.dumps({"file": str(path), **fields})
