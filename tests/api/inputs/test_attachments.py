"""A video that is loaded with its sound track."""

import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.attachments import Attachment, load_media
from omni_ray.config import Args
from omni_ray.errors import ContextTooLong, InvalidRequest, TooLarge
from omni_ray.pipeline.usage import Quantity
from omni_ray.stages import AudioInputSpec, ModelSpec, MultimodalSpec
from tests.support import ASR, sound_file, tone
from tests.tiny.requests import frames, video_file

MULTIMODAL = MultimodalSpec(200, 13, 32, 2, (1024, 1024), (1024, 1024), 2, 4, audio_in_video=True)
PICTURES = frames(16, 32, 32)  # 8 s, thinned to four frames and two tokens
VIDEO = video_file(PICTURES, sound=tone(3))


async def load(*files, multimodal=MULTIMODAL, with_sound=True, **limits):
    """The media, and the seconds of audio that were counted."""
    pool = ThreadPoolExecutor(1)
    service = SimpleNamespace(args=Args(asr=ASR, limits=limits), media_pool=pool)
    context = RequestContext(service, "request")
    context.resources.enter_context(pool)
    spec = ModelSpec("omni", {}, AudioInputSpec(16_000, 30, {}), multimodal=multimodal)
    videos = [
        Attachment("video", io.BytesIO(file), f"part {number}", with_sound)
        for number, file in enumerate(files)
    ]
    async with context.resources:
        media = await load_media(context, videos, spec)
    return media, context.usage.total(Quantity.INPUT_AUDIO_SECONDS)


async def test_a_late_sound_track_keeps_its_place_among_thinned_frames():
    (video,), seconds = await load(video_file(PICTURES, sound=tone(3), sound_start=4))
    assert np.array_equal(video.frames, PICTURES[::4])
    assert (video.seconds_per_frame, video.sound.sample_rate, seconds) == (2, 16_000, 7)
    np.testing.assert_allclose(video.sound.audio, np.pad(tone(3), (4 * 16_000, 0)), atol=1e-6)


async def test_a_sound_track_is_used_only_when_asked_for():
    (video,), seconds = await load(VIDEO, with_sound=False)
    assert (video.sound, seconds) == (None, 0)


async def test_the_files_bytes_count_once():
    (video,), _ = await load(VIDEO, audio_bytes=len(VIDEO))
    assert len(video.sound.audio) == 3 * 16_000


@pytest.mark.parametrize(
    ("second", "options", "error", "says"),
    [
        (video_file(PICTURES), {}, InvalidRequest, "has no sound track"),
        (sound_file(tone(1), 16_000), {}, InvalidRequest, "holds no video"),
        (b"junk", {}, InvalidRequest, "damaged"),
        (VIDEO, {"audio_seconds": 5}, TooLarge, "longer than the limit"),
        (VIDEO, {"audio_bytes": 2 * len(VIDEO) - 1}, TooLarge, "larger than the limit"),
        (VIDEO, {"multimodal": replace(MULTIMODAL, context=81)}, ContextTooLong, "need 82 tokens"),
    ],
    ids=["silent", "no pictures", "junk", "seconds", "bytes", "context"],
)
async def test_a_refusal_names_the_video(second, options, error, says):
    with pytest.raises(error, match=says) as refusal:
        await load(VIDEO, second, **options)
    assert refusal.value.param == "part 1"


async def test_a_model_that_cannot_hear_a_video_refuses_before_reading_it():
    with pytest.raises(InvalidRequest, match="'omni' does not support use_audio_in_video"):
        await load(b"junk", multimodal=replace(MULTIMODAL, audio_in_video=False))
