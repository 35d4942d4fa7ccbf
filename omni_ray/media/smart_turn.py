"""Pipecat's Smart Turn v3: the probability, from the audio alone, that a speaker has finished."""

from pathlib import Path

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.checkpoint.damage import damage_in
from omni_ray.config import TurnDetectorConfig
from omni_ray.errors import ConfigError
from omni_ray.media.mel import SAMPLE_RATE, log_mel
from omni_ray.payload import Array
from omni_ray.runtime.onnx_session import open_session

WINDOW = 8 * SAMPLE_RATE  # it hears only the end of a turn
MEL_BINS = 80
INPUT = "input_features"
WHERE = "args.turn_detector"


class SmartTurn:
    """One ONNX session, which several threads may run at once."""

    def __init__(self, config: TurnDetectorConfig) -> None:
        path = model_file(config)
        try:
            self._session = open_session(str(path), threads=1)
            self.probability(np.zeros(0, np.float32))
        except Exception as error:  # ONNX Runtime's errors share no other base
            problem = f"{config.file} of '{config.model}' is not a Smart Turn v3 model: {error}"
            if damage := damage_in(path):
                problem += f"; it is damaged ({damage}), so replace {path} with a good copy"
            raise ConfigError(f"{WHERE}: {problem}") from None

    def probability(self, audio: Array) -> float:
        """`audio` is the turn so far, at 16 kHz. It blocks."""
        (output,) = self._session.run(None, {INPUT: features(audio)[None]})
        return float(output.item())  # it is named `logits`, but has been through a sigmoid


def features(audio: Array) -> Array:
    """Whisper's log-mel of the last 8 s, padded at the start and then standardised."""
    window = np.pad(audio[-WINDOW:], (max(WINDOW - len(audio), 0), 0))
    return log_mel((window - window.mean()) / np.sqrt(window.var() + 1e-7), MEL_BINS, WINDOW)


def model_file(config: TurnDetectorConfig) -> Path:
    """Downloads it, if it is on the hub."""
    try:
        checkpoint = Checkpoint.locate(config.model, config.revision)
        graphs = sorted(file for file in checkpoint.files if file.endswith(".onnx"))
        if graphs and config.file not in checkpoint.files:
            remedy = f"set `file` to one of: {', '.join(graphs)}"
            raise ConfigError(f"'{config.model}' has no {config.file}; {remedy}")
        return checkpoint.path(config.file)
    except ConfigError as error:
        raise ConfigError(f"{WHERE}: {error.message}") from None
