import io
from functools import partial

import av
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


read_in_sync = partial(read_video, in_sync=True)


def numbered(count):
    """Frames whose every value is their number."""
    return np.arange(count, dtype="u1")[:, None, None, None] * np.ones((32, 32, 3), "u1")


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
@pytest.mark.parametrize("reader", [read_video, read_in_sync], ids=["by number", "by time"])
def test_video_is_sampled_evenly(reader, count, fps, picked):
    video = read(reader, video_file(numbered(count), fps))
    assert video.frames[:, 0, 0, 0].tolist() == list(picked)
    assert video.seconds_per_frame == pytest.approx(count / fps / len(picked))


@pytest.mark.parametrize(
    ("ticks", "picked"),
    [
        ([0, 1, 2, 3, 4, 5, 6, 25, 39], [0, 5, 6, 6, 6, 7, 7, 7]),  # a frame rate that varies
        (range(20, 40), [0, 0, 0, 0, 0, 5, 10, 15]),  # pictures that start after the sound
        (range(1, 41), range(0, 40, 5)),  # but only by jitter
    ],
)
def test_frames_in_sync_are_those_on_show_at_each_step(ticks, picked):
    file = video_file(numbered(len(ticks)), 10, tone(4), ticks=ticks)
    video = read(read_in_sync, file)
    assert video.frames[:, 0, 0, 0].tolist() == list(picked)
    assert video.seconds_per_frame == pytest.approx(0.5)


def compressed(container, levels):
    """Grey frames at 10 a second, with B-frames, so their packets are out of order."""
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        finest = {"qmin": "2", "qmax": "2", "b_qfactor": "1", "b_qoffset": "0"}
        stream = output.add_stream("mpeg4", 10, {"bf": "2", **finest}, width=32, height=32)
        for level in levels:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), level, "u1"))))
        output.mux(stream.encode(None))
    return file.getvalue()


@pytest.mark.parametrize("container", ["mp4", "matroska", "avi", "mpegts", "joined mpegts"])
def test_frames_in_sync_survive_reordering_and_a_clock_that_is_reset(container):
    levels = np.arange(40) * 6
    parts = np.split(levels, 2 if "joined" in container else 1)
    video = read(read_in_sync, b"".join(compressed(container.split()[-1], part) for part in parts))
    assert video.frames.mean(axis=(1, 2, 3)) == pytest.approx(levels[::5], abs=3)
    assert video.seconds_per_frame == pytest.approx(0.5)


FILES = [
    *(
        (read_image, image_file(frames(1, 40, 40)[0], kind))
        for kind in ("PNG", "JPEG", "WEBP", "GIF", "TIFF")
    ),
    (read_video, encoded(tone(1), 16_000, "mp4", "aac", video=True)),
    (read_video, encoded(tone(1), 16_000, "matroska", "aac", video=True)),
    (read_in_sync, encoded(tone(1), 16_000, "matroska", "aac", video=True)),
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
