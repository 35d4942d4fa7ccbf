"""Unlike chat requests, in the form that the reference takes and in OpenAI's."""

import base64
import io

import av
import numpy as np
from PIL import Image

from benchmarks.gpu_check.loads import sound
from tests.support import inline, sound_file


def frames(count, height, width):
    coarse = np.random.default_rng(height).integers(
        0, 256, (count, height // 10 + 1, width // 10 + 1, 3), "u1"
    )
    return coarse.repeat(10, 1).repeat(10, 2)[:, :height, :width].copy()


def image_file(pixels, format="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def video_file(pictures, fps=2, sound=None, sound_start=0, ticks=None):
    """Lossless. `ticks` are the frames' timestamps, and `sound_start` is in seconds."""
    file = io.BytesIO()
    with av.open(file, "w", "mov") as output:
        height, width = pictures.shape[1:3]
        stream = output.add_stream("png", fps, width=width, height=height, pix_fmt="rgb24")
        if sound is not None:
            track = output.add_stream("pcm_f32le", 16_000, layout="mono")
            samples = av.AudioFrame.from_ndarray(sound[None], "flt", "mono")
            samples.sample_rate, samples.pts = 16_000, round(sound_start * 16_000)
            output.mux(track.encode(samples))
        for tick, picture in zip(ticks or range(len(pictures)), pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(picture)
            frame.pts = tick
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def part(kind, data):
    return {"type": "text", "text": data} if kind == "text" else {"type": kind, "data": data}


def user(*parts):
    return {"role": "user", "content": [part(*pair) for pair in parts]}


def linked(kind, data):
    return {
        "type": f"{kind}_url",
        f"{kind}_url": {"url": f"data:;base64,{base64.b64encode(data).decode()}"},
    }


def for_openai(messages):
    def converted(part):
        match part["type"]:
            case "audio":
                return inline(sound_file(part["data"], 16_000, subtype="FLOAT"))
            case "image":
                return linked("image", image_file(part["data"]))
            case "video":
                return linked("video", video_file(part["data"], sound=part.get("sound")))
        return part

    return [
        m | {"content": [*map(converted, m["content"])]} if isinstance(m["content"], list) else m
        for m in messages
    ]


CONVERSATIONS = {
    "text": [{"role": "user", "content": "Good morning."}],
    "audio": [user(("audio", sound(150_123)), ("text", "and"), ("audio", sound(20_000)))],
    "image": [user(("text", "Look:"), ("image", frames(1, 100, 150)[0]))],
    "video": [user(("video", frames(6, 64, 96)), ("text", "What moves?"))],
    "mixed": [
        {"role": "system", "content": "Be brief."},
        user(("image", frames(1, 40, 30)[0]), ("audio", sound(17_000))),
        {"role": "assistant", "content": "I see."},
        user(
            ("audio", sound(33_333)), ("video", frames(4, 96, 64)), ("image", frames(1, 96, 64)[0])
        ),
    ],
}
SPEAKERS = dict(zip(CONVERSATIONS, ["ethan", "chelsie", "aiden", "ethan", "chelsie"], strict=True))
TOKENS = 6
# A video budget that leaves these frames as they are.
OPTIONS = {
    "precision": "float32",
    "talker_temperature": 0,
    "video_pixels": 64 * 96,
    "context": 1024,
}


def ask(server, name, **options):
    """The reply's text, and its audio."""
    return ask_about(server, CONVERSATIONS[name], SPEAKERS[name], **options)


def ask_about(server, messages, voice, **options):
    options = {"modalities": ["text", "audio"], "temperature": 0, "max_tokens": TOKENS, **options}
    completion = server.openai.chat.completions.create(
        model="gpt-audio",
        messages=for_openai(messages),
        audio={"voice": voice, "format": "pcm16"},
        **options,
    )
    audio = completion.choices[0].message.audio
    return audio.transcript, np.frombuffer(base64.b64decode(audio.data), "<i2") / 32767


def assert_same(ours, reference):
    (text, audio), (expected, _, whole) = ours, reference
    assert text == expected, (text, expected)
    np.testing.assert_allclose(audio, whole, atol=1e-4 + 1 / 32767, rtol=0)


def assert_spelt_by_logprobs(chunk):
    """Each token of a transcript has a log probability, and their bytes are its text."""
    assert len(chunk.logprobs) == len(chunk.tokens) > 0
    assert all(each.logprob < 0 for each in chunk.logprobs)
    spelt = b"".join(each.token for each in chunk.logprobs)
    assert spelt.decode(errors="replace").strip() == chunk.text.strip()
