"""`omni-ray download`: fetches and verifies every file that a config needs. It starts no Ray."""

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from deployments.launch.layouts import IMPORT_PATHS, find_config
from deployments.launch.preflight import open_application, read_config
from omni_ray.checkpoint import Checkpoint, auditing
from omni_ray.errors import ConfigError
from omni_ray.media.smart_turn import SmartTurn
from omni_ray.watermark import Watermark


def main(name: str, layout: str | None, card: int | None) -> None:
    with auditing() as audit:
        config = read_config(find_config(name), {}, layout, card)
        ours = [app for app in config["applications"] if app["import_path"] in IMPORT_PATHS]
        if not ours:
            raise ConfigError(
                f"the config has no application whose import_path is {IMPORT_PATHS[0]}"
            )
        for application in ours:
            for line in _download(application):
                print(line, flush=True)
    for path in sorted(audit.repaired):
        print(f"Repaired {path}")
    print("Every file is here. To serve with no network, set HF_HUB_OFFLINE=1.")


def _download(application: dict[str, Any]) -> Iterator[str]:
    """Yields a line for each checkpoint, once it is complete."""
    args, models = open_application(application)
    for model in models:
        if model.checkpoint.files:  # a model on another server has none
            yield _fetch(model.checkpoint, model.needed_files())
    if (watermark := args.watermark) and watermark.model:
        checkpoint = Checkpoint.locate(watermark.model, watermark.revision)
        pinned = watermark.model_copy(update={"revision": checkpoint.revision})
        yield _fetch(checkpoint, [Watermark(pinned).file("generator").name])
    elif watermark:
        yield f"The watermark: {Watermark(watermark).file('generator')}"
    if detector := args.turn_detector:
        checkpoint = Checkpoint.locate(detector.model, detector.revision)
        SmartTurn(detector.model_copy(update={"revision": checkpoint.revision}))
        yield _fetch(checkpoint, [detector.file])
    if weights := next((model.speaker_weights for model in models if model.speaker_weights), None):
        yield f"The speaker encoder: {weights.path()}"


def _fetch(checkpoint: Checkpoint, files: Sequence[str]) -> str:
    if checkpoint.unlisted:
        raise ConfigError(
            f"cannot tell which files '{checkpoint.name}' has, as the hub gave no list: "
            f"{checkpoint.unlisted}"
        )
    size = sum(checkpoint.path(file).stat().st_size for file in files)
    if checkpoint.folder and (found := checkpoint.first_damage(files)):  # it has no hashes
        raise checkpoint.damaged(*found)
    checkpoint.adopt()
    source = f"commit {checkpoint.revision}" if checkpoint.revision else "a folder"
    return f"{checkpoint.name}: {source}, {size / 1e6:,.0f} MB"


if __name__ == "__main__":
    logger = logging.getLogger("omni_ray")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    try:
        main(**json.loads(sys.argv[1]))
    except (ConfigError, OSError) as error:
        sys.exit(f"omni-ray: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
