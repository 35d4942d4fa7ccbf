"""Speaker similarity: the cosine of two recordings' GE2E embeddings."""

import numpy as np

from omni_ray.cli.eval.audio import RATE
from omni_ray.cli.eval.local_work import local_work
from omni_ray.media import vad
from omni_ray.media.phrases import VOICED
from omni_ray.payload import Array
from omni_ray.speakers.network import SpeakerNetwork
from omni_ray.speakers.weights import SpeakerWeights

# In samples. The encoder was trained on windows of 1.6 s.
WINDOW, HOP = int(1.6 * RATE), int(0.4 * RATE)


class SpeakerSimilarity:
    name = "Resemblyzer's GE2E"

    def __init__(self, weights_folder: str | None = None) -> None:
        weights = SpeakerWeights.of(weights_folder or True)
        self._network = SpeakerNetwork(weights.path(), threads=1)

    def between(self, first: Array, second: Array) -> float:
        """From 0 to 1, as the embeddings have no negative values."""
        with local_work():
            return float(self._embed(first) @ self._embed(second))

    def _embed(self, audio: Array) -> Array:
        """The mean over its windows, as a unit vector."""
        speech = _without_pauses(audio)
        speech = np.pad(speech, (0, max(HOP - len(speech), 0)))
        spare = max(len(speech) - WINDOW, 0)
        starts = np.linspace(0, spare, spare // HOP + 1).astype(int)
        spans = np.stack([starts, np.minimum(starts + WINDOW, len(speech))], axis=1)
        total = self._network.embed(speech, spans).sum(axis=0)
        unit: Array = total / max(float(np.linalg.norm(total)), 1e-9)
        return unit


def _without_pauses(audio: Array) -> Array:
    """Any two silences sound alike, and would make the voices seem so."""
    is_voiced = np.repeat(vad.speech_probabilities(audio) > VOICED, vad.FRAME)[: len(audio)]
    speech: Array = audio[: len(is_voiced)][is_voiced]
    return speech if len(speech) else audio
