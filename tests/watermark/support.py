import io

from omni_ray.runtime.device import Placement
from omni_ray.stages import Runtime
from omni_ray.watermark.detection import detect_in
from omni_ray.watermark.messages import MarkerState
from omni_ray.watermark.perth import MAKERS_WEIGHTS
from omni_ray.watermark.perth.marker import PerthMarker
from tests.support import THREADS, sound_file

RUNTIME = Runtime("vocoder", THREADS)


def perth_marked(audio, rate=24_000):
    """A whole clip, marked in one piece."""
    marker = PerthMarker(MAKERS_WEIGHTS.path(), Placement.of(RUNTIME, "float32"))
    return marker.mark(MarkerState(), audio, rate, last=True)[1]


def score(detector, audio, rate=24_000):
    return detect_in(io.BytesIO(sound_file(audio, rate)), detector).score.value
