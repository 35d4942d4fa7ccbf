import numpy as np

from benchmarks.gpu_check.loads import sound
from omni_ray.runtime import Runtime
from omni_ray.runtime.device import Placement
from omni_ray.watermark import SAMPLE_RATE
from omni_ray.watermark.audioseal.marker import Marker
from omni_ray.watermark.messages import MarkerState
from omni_ray.watermark.perth import MAKERS_WEIGHTS
from omni_ray.watermark.perth.marker import PerthMarker


def test_the_watermark_is_the_same_on_a_gpu(tiny_seal):
    def marked(gpus):
        place = Placement.of(Runtime("vocoder", 1, gpus=gpus), "float32")
        marker = Marker(tiny_seal / "generator_streaming.pth", 5, place)
        state, first = marker.mark(MarkerState(), sound(1000), SAMPLE_RATE, False)
        return np.concatenate([first, marker.mark(state, sound(700), SAMPLE_RATE, True)[1]])

    np.testing.assert_allclose(marked(1), marked(0), atol=1e-5)


def test_perths_watermark_is_the_same_on_a_gpu():
    def marked(gpus):
        place = Placement.of(Runtime("vocoder", 1, gpus=gpus), "float32")
        return PerthMarker(MAKERS_WEIGHTS.path(), place).mark({}, sound(9000), 22_050, True)[1]

    np.testing.assert_allclose(marked(1), marked(0), atol=1e-5)
