"""transformers' full Qwen3-Omni processor needs torchvision, which only this environment has."""

import io

import numpy as np
import pytest
from transformers import AutoProcessor

from omni_ray.config import Args
from omni_ray.media.pictures import read_image, read_video
from omni_ray.models import open_models
from tests.tiny.requests import CONVERSATIONS, frames, image_file, sound, user, video_file

# Scaling has its own test, since Pillow and torchvision round differently at sharp edges.
UNSCALED = {
    "text": CONVERSATIONS["text"],
    "audio": [user(("audio", sound(20_079)))],
    "image": [user(("text", "Look:"), ("image", frames(1, 96, 160)[0]))],
    "video": CONVERSATIONS["video"],
}


@pytest.fixture(scope="module")
def processor(tiny_omni):
    return AutoProcessor.from_pretrained(tiny_omni.folder)


@pytest.mark.parametrize("name", UNSCALED)
def test_qwen3_omni_reference_inputs_equal_the_full_processors(tiny_omni, processor, name):
    messages = UNSCALED[name]
    parts = [
        p for m in messages if isinstance(m["content"], list) for p in m["content"] if "data" in p
    ]
    media = {f"{part['type']}s".replace("audios", "audio"): [part["data"]] for part in parts}
    text = tiny_omni.tokenizer.apply_chat_template(
        messages, chat_template=processor.chat_template, tokenize=False
    )
    options = {"videos_kwargs": {"fps": 2, "do_resize": False}} if name == "video" else {}
    full = processor(text=text, **media, **options, return_tensors="pt")
    ours = tiny_omni.inputs(messages)
    assert ours.keys() == full.keys()
    for key in ours:
        np.testing.assert_allclose(ours[key], full[key], atol=1e-6)


@pytest.mark.parametrize("size", [(90, 160), (720, 1280), (1080, 1920)])
def test_qwen3_omni_scales_pictures_as_the_full_processor_does(tiny_omni, processor, size):
    multimodal = open_models(Args(omni=str(tiny_omni.folder)))[0].spec.multimodal
    source = frames(4, *size)
    for reader, file, media, pixels in [
        (read_video, video_file(source), {"videos": [source]}, "pixel_values_videos"),
        (read_image, image_file(source[0]), {"images": [source[0]]}, "pixel_values"),
    ]:
        scaled = list(reader(io.BytesIO(file), multimodal))[-1]["frames"]
        (key,) = media
        again = {key: [scaled.copy() if key == "videos" else scaled[0].copy()], "do_resize": False}
        ours, theirs = (
            processor(text="", **m, return_tensors="pt")[pixels] for m in (again, media)
        )
        assert ours.shape == theirs.shape
        assert (ours - theirs).abs().mean() < 0.1 * 2 / 255
