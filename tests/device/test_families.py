"""Every family in bfloat16 on the pretend GPU, with its graphs."""

import asyncio

import numpy as np
import pytest

from benchmarks.gpu_check.check import BATCH_TOLERANCE
from benchmarks.gpu_check.decoders import compare_decoder
from benchmarks.gpu_check.families import FAMILIES
from benchmarks.gpu_check.loads import RATE, sound
from omni_ray.messages import (
    AudioInput,
    ChatOptions,
    DuplexInput,
    DuplexOptions,
    FramesInput,
    SamplingOptions,
    TextInput,
    TranscribeOptions,
)
from omni_ray.pipeline.job import Job
from omni_ray.runtime.streams import stream_of
from tests.device.serving import STREAMS, serving

OPTIONS = {"minicpm-o": {"duplex_first_listens": 1}}


@pytest.fixture(scope="module", params=FAMILIES)
def served(request, tmp_path_factory):
    name = request.param
    with serving(name, tmp_path_factory.mktemp("model"), **OPTIONS.get(name, {})) as served:
        yield served


async def collected(chunks):
    return [chunk async for chunk in chunks]


async def test_concurrent_streams_replay_graphs_and_seldom_block(served):
    replies = await served.run_together()
    assert all(reply.tokens or reply.spoken for reply in replies)
    assert set(served.probes.errors) == set(served.captured_at_start) != set()
    for stage in {"thinker", "talker"}.intersection(served.pipeline.stages):
        assert max(served.loaded.steps.batches[stage]) > 1
    # Qwen's audio towers could wait three times in each layer.
    assert not [c for step in served.copies["encoder"] for c in step if "Attention" in c]
    served.assert_sound()


async def test_its_other_tasks_keep_to_the_same_rules(served):
    for task in OTHER_TASKS[served.loaded.family.name]:
        await task(served)
    served.assert_sound()


async def word_times(served):
    audio = stream_of([AudioInput(audio=sound(RATE), sample_rate=RATE)])
    options = TranscribeOptions(language="en", words=True, prompt="Names", temperature=1.0)
    (window,) = await collected(served.pipeline.transcribe(Job(seed=0), audio, options))
    assert window.words


async def greedy_transcript(served):
    audio = stream_of([AudioInput(audio=sound(RATE // 2), sample_rate=RATE)])
    (window,) = await collected(served.pipeline.transcribe(Job(seed=0), audio, TranscribeOptions()))
    assert window.tokens


async def every_sampling_option(served):
    penalties = {f"{kind}_penalty": 1.1 for kind in ("presence", "frequency", "repetition")}
    options = ChatOptions(
        conversation={"messages": [{"role": "user", "content": "Hello"}]},
        sampling=SamplingOptions(top_k=20, top_p=0.9, min_p=0.01, **penalties),
        logit_bias=[(40, 100.0)],
        max_tokens=3,
    )
    chats = (served.pipeline.chat(Job(seed=n), options) for n in range(STREAMS))
    for reply in await asyncio.gather(*map(collected, chats)):
        assert [token for chunk in reply for token in chunk.tokens] == [40] * 3
    in_json = options.conversation | {"json_format": {"schema": {"const": 7}}}
    chat = served.pipeline.chat(Job(seed=0), ChatOptions(conversation=in_json))
    assert "".join(chunk.text for chunk in await collected(chat)) == "7"


async def pictures(served):
    frames = np.random.default_rng(0).integers(0, 256, (2, 64, 96, 3), "u1")
    media = [
        FramesInput(kind="image", frames=frames[:1]),
        FramesInput(kind="video", frames=frames, seconds_per_frame=0.5),
    ]
    message = {"role": "user", "content": [{"type": item.kind} for item in media]}
    options = ChatOptions(conversation={"messages": [message]}, max_tokens=2)
    reply = await collected(served.pipeline.chat(Job(seed=0), options, media=media))
    assert reply[-1].finish_reason == "length"


async def video_with_sound(served):
    frames = np.random.default_rng(0).integers(0, 256, (2, 64, 96, 3), "u1")
    track = AudioInput(audio=sound(RATE // 2), sample_rate=RATE)
    video = FramesInput(kind="video", frames=frames, seconds_per_frame=0.5, sound=track)
    message = {"role": "user", "content": [{"type": "video"}]}
    options = ChatOptions(conversation={"messages": [message]}, max_tokens=2)
    reply = await collected(served.pipeline.chat(Job(seed=0), options, media=[video]))
    assert reply[-1].finish_reason == "length"


async def live_text(served):
    text = stream_of([TextInput(text="H"), TextInput(text="i")])
    speech = served.pipeline.speak(Job(seed=0), text, served.load.voice(0), live=True)
    assert np.concatenate([chunk.audio for chunk in await collected(speech)]).std() > 1e-3


async def duplex(served):
    units = stream_of([DuplexInput(audio=sound(RATE, n), sample_rate=RATE) for n in range(2)])
    talk = served.pipeline.converse(Job(seed=0), units, DuplexOptions(), served.load.voice(0))
    assert any(len(chunk.get("audio", ())) for chunk in await collected(talk))


OTHER_TASKS = {
    "whisper": [word_times, greedy_transcript],
    "qwen3-asr": [greedy_transcript],
    "llm": [every_sampling_option],
    "cosyvoice3": [live_text],
    "qwen3-omni": [pictures, video_with_sound, live_text, greedy_transcript],
    "minicpm-o": [pictures, live_text, greedy_transcript, duplex],
}


def test_its_decoders_agree_batched_single_and_in_transformers(served):
    assert served.probes.decoders or served.loaded.family.name == "whisper"
    for decoder in served.probes.decoders:
        found = compare_decoder(decoder)
        assert max(found["error"], found["transformers"]) < BATCH_TOLERANCE["cuda"] / 4
    served.assert_graphs_equal_eager()
