import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.media.pictures import fitted, read_image, read_video
from omni_ray.media.tempo import Tempo
from omni_ray.stages import MultimodalSpec
from tests.support import encoded, tone
from tests.tiny.requests import frames, image_file, video_file

MULTIMODAL = MultimodalSpec(
    1000, 13, 32, 2, (1024, 2**20), (1024, 2**14), video_fps=2, video_frames=8
)


def read(reader, data):
    return list(reader(io.BytesIO(data), MULTIMODAL))[-1]


@given(st.integers(1, 9000), st.integers(1, 9000), st.sampled_from([4096, 2**17, 2**20]))
def test_a_size_fits_its_budget_and_is_the_one_that_transformers_picks(width, height, most):
    across, down = fitted(width, height, 32, (3136, most))
    assert across % 32 == down % 32 == 0
    assert 0 < across * down <= max(most, 4 * 3136)
    if most > 4096 and max(width, height) < 50 * min(width, height):
        assert (down, across) == smart_resize(height, width, 32, 3136, most)


def test_a_photo_is_turned_upright_and_transparency_is_white():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert read(read_image, image_file(frames(1, 64, 96)[0], "JPEG", exif=exif)).frames.shape == (
        1,
        96,
        64,
        3,
    )
    assert (read(read_image, image_file(np.zeros((32, 32, 4), "u1"))).frames == 255).all()
    assert (read(read_image, image_file(np.full((32, 32), 0x8000, "u2"))).frames == 128).all()


def test_a_small_file_of_a_huge_picture_is_refused():
    with pytest.raises(TooLarge):
        read(read_image, image_file(np.zeros((9000, 9000), bool)))


@pytest.mark.parametrize(
    ("count", "fps", "picked"),
    [(30, 10, range(0, 30, 5)), (80, 2, range(0, 80, 10)), (8, 20, range(0, 8, 2)), (1, 1, [0])],
)
def test_video_is_sampled_evenly(count, fps, picked):
    numbered = np.arange(count, dtype="u1")[:, None, None, None] * np.ones((32, 32, 3), "u1")
    video = read(read_video, video_file(numbered, fps))
    assert video.frames[:, 0, 0, 0].tolist() == list(picked)
    assert video.seconds_per_frame == pytest.approx(count / fps / len(picked))


FILES = [
    *(
        (read_image, image_file(frames(1, 40, 40)[0], kind))
        for kind in ("PNG", "JPEG", "WEBP", "GIF", "TIFF")
    ),
    (read_video, encoded(tone(1), 16_000, "mp4", "aac", video=True)),
    (read_video, encoded(tone(1), 16_000, "matroska", "aac", video=True)),
]


@pytest.mark.parametrize("number", range(len(FILES)))
@given(st.dictionaries(st.integers(0, 10**6), st.integers(0, 255), max_size=8))
def test_a_damaged_file_is_read_or_refused_by_name(number, damage):
    reader, data = FILES[number][0], bytearray(FILES[number][1])
    for position, value in damage.items():
        data[position % (100 if position % 2 else len(data))] = value
    try:
        assert read(reader, bytes(data)).frames.shape[-1] == 3
    except (InvalidRequest, TooLarge) as error:
        assert error.message.startswith("the ")


@pytest.mark.parametrize("speed", [0.25, 0.8, 4])
def test_tempo_keeps_the_pitch(speed):
    tempo = Tempo(speed, 16_000)
    audio = np.concatenate([tempo.feed(part) for part in [*np.split(tone(8), 10), None]])
    assert len(audio) == pytest.approx(8 * 16_000 / speed, rel=0.03)
    assert np.abs(np.fft.rfft(audio[4000:20_000])).argmax() == pytest.approx(440, abs=3)
