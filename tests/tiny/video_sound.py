"""Conversations with videos whose sound tracks Qwen3-Omni hears, as `use_audio_in_video` asks."""

import numpy as np

from omni_ray.messages import AudioInput, ChatOptions, FramesInput, SamplingOptions
from omni_ray.pipeline import Job, Voice
from tests.scripted import collect
from tests.tiny.requests import frames, part, sound

SHORT_REPLY = 3  # tokens


def video(pictures, track, fps=2):
    return part("video", pictures) | {"sound": track, "fps": fps}


def said(*parts):
    return {"role": "user", "content": list(parts)}


WITH_SOUND = {
    # One video outlasts its sound, and the other's sound outlasts it.
    "amid other media": [
        {"role": "system", "content": "Be brief."},
        said(part("image", frames(1, 64, 64)[0]), video(frames(6, 64, 96), sound(21_000))),
        {"role": "assistant", "content": "I see."},
        said(
            part("audio", sound(9000)),
            video(frames(4, 96, 64), sound(37_000)),
            part("image", frames(1, 96, 64)[0]),
            part("audio", sound(5000)),
        ),
    ],
    # The picture's width reaches further than the sound, and than the rest of the prompt.
    "wide and short": [said(video(frames(2, 32, 1280), sound(4000)))],
    # More rows than one of vLLM's items has.
    "thinned": [said(video(frames(6, 64, 64), sound(380_000), 0.25), part("text", "Who speaks?"))],
}


def media_of(messages):
    def converted(part):
        if part["type"] == "audio":
            return AudioInput(audio=part["data"], sample_rate=16_000)
        if part["type"] == "image":
            return FramesInput(kind="image", frames=part["data"][None])
        track = AudioInput(audio=part["sound"], sample_rate=16_000)
        step = 1 / part["fps"]
        return FramesInput(kind="video", frames=part["data"], seconds_per_frame=step, sound=track)

    parts = [p for m in messages if isinstance(m["content"], list) for p in m["content"]]
    return [converted(part) for part in parts if "data" in part]


async def reply_to(pipeline, messages):
    """The greedy reply's text, and its audio."""
    plain = [
        m | {"content": [{"type": p["type"]} if "data" in p else p for p in m["content"]]}
        if isinstance(m["content"], list)
        else m
        for m in messages
    ]
    options = ChatOptions(
        conversation={"messages": plain},
        sampling=SamplingOptions(temperature=0),
        max_tokens=SHORT_REPLY,
    )
    chunks = await collect(pipeline.chat(Job(), options, Voice("ethan"), media_of(messages)))
    audio = np.concatenate([chunk["audio"] for chunk in chunks if "audio" in chunk])
    return "".join(chunk.get("text", "") for chunk in chunks), audio


def reference_reply(tiny_omni, messages):
    """transformers' text, codes and audio. Its `generate` passes the flag only to the thinker."""
    flags = {"use_audio_in_video": True, "talker_use_audio_in_video": True}
    return tiny_omni.answer(tiny_omni.inputs(messages) | flags, SHORT_REPLY)
