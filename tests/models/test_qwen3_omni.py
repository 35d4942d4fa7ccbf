import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.gpu_check.checkpoints.qwen3_omni import TEMPLATE
from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.in_process import load_pipeline
from omni_ray.messages import AudioInput
from omni_ray.models import open_models
from omni_ray.models.qwen3_omni.messages import OmniCodes
from omni_ray.models.qwen3_omni.modules import PREFIXES
from omni_ray.models.qwen3_omni.prompts import with_media
from omni_ray.models.qwen3_omni.talker import FRAMES_PER_TOKEN, SPARE_FRAMES
from omni_ray.payload import Payload
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.runtime.metrics import BATCH_SIZE
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import STAGES, Call, Runtime
from tests.scripted import Mortal, collect
from tests.support import Recorder, error_of, inline, samples, serving, sound_file
from tests.tiny.qwen3_omni import BOOKS, CODES
from tests.tiny.requests import (
    CONVERSATIONS,
    OPTIONS,
    SPEAKERS,
    TOKENS,
    ask,
    ask_about,
    assert_same,
    assert_spelt_by_logprobs,
    frames,
    image_file,
    linked,
    sound,
    user,
    video_file,
)
from tests.tiny.video_sound import (
    SHORT_REPLY,
    WITH_SOUND,
    media_of,
    reference_reply,
    reply_to,
    said,
    video,
)

GREEDY = {"sampling": {"temperature": 0}, "max_tokens": TOKENS}


def args(folder, **options):
    return Args(omni={"model": str(folder), **OPTIONS, **options})


@pytest.fixture(scope="module")
def metrics():
    return Recorder()


@pytest.fixture(scope="module")
def omni(tiny_omni, metrics):
    return load_pipeline(args(tiny_omni.folder), metrics)


@pytest.fixture(scope="module")
def server(omni):
    with serving(omni) as server:
        yield server


class Watched:
    """A stage whose chunks are kept. With a gate, it stops after its first."""

    def __init__(self, stage, gate=None):
        self.stage, self.gate, self.chunks, self.calls = stage, gate, [], 0
        self.check = stage.check

    def connect(self, start):
        self.calls += 1
        connection = self.stage.connect(start)
        connection.messages = lambda real=connection.messages: self.watch(real())
        return connection

    async def watch(self, messages):
        async with aclosing(messages):
            async for message in messages:
                if isinstance(message, Payload):
                    if self.gate and sum(len(c["tokens"]) for c in self.chunks) >= 3:
                        await self.gate.wait()
                    self.chunks.append(message)
                yield message

    @property
    def codes(self):
        return np.concatenate([chunk["codes"] for chunk in self.chunks])


def rewired(omni, **stages):
    return Pipeline(omni.specs, {**omni.stages, **stages})


def chat(pipeline, name, seed=0, **options):
    """For the conversations whose media need no scaling."""
    messages, media = [], []
    for message in CONVERSATIONS[name]:
        parts = message["content"] if isinstance(message["content"], list) else []
        for part in (part for part in parts if "data" in part):
            audio = {"audio": part["data"], "sample_rate": 16_000}
            video = {"kind": "video", "frames": part["data"], "seconds_per_frame": 0.5}
            media.append(audio if part["type"] == "audio" else video)
        plain = [{key: value for key, value in part.items() if key != "data"} for part in parts]
        messages.append(message | {"content": plain or message["content"]})
    options = {"conversation": json.dumps({"messages": messages}), **GREEDY, **options}
    return pipeline.chat(Job(seed=seed), options, Voice(SPEAKERS[name]), media)


def audio_of(chunks):
    return np.concatenate([chunk["audio"] for chunk in chunks if "audio" in chunk])


def text_of(chunks):
    return "".join(chunk.get("text", "") for chunk in chunks)


@pytest.mark.parametrize("name", ["text", "audio", "video"])
async def test_qwen3_omni_text_codes_and_audio_equal_generate(omni, omni_answers, name):
    talker = Watched(omni.stages["talker"])
    chunks = await collect(chat(rewired(omni, talker=talker), name))
    text, codes, whole = omni_answers[name]
    assert text_of(chunks) == text
    assert np.array_equal(talker.codes, codes)
    np.testing.assert_allclose(audio_of(chunks), whole, atol=1e-4, rtol=0)
    assert len(set(codes[:, 0])) > 10
    assert whole.std() > 0.05


@pytest.mark.parametrize("name", CONVERSATIONS)
def test_qwen3_omni_over_http(server, omni_answers, name):
    assert_same(ask(server, name), omni_answers[name])


def test_qwen3_omni_unlike_requests_share_batches(server, omni_answers, metrics):
    with ThreadPoolExecutor(5) as pool:
        answers = pool.map(lambda name: ask(server, name), CONVERSATIONS)
    for name, answer in zip(CONVERSATIONS, answers, strict=True):
        assert_same(answer, omni_answers[name])
    assert max(metrics.values(BATCH_SIZE, stage="talker")) > 1


async def test_qwen3_omni_ends_where_generate_does(tiny_omni, tmp_path):
    """The other checkpoint never stops by itself. This one does, in both loops."""
    tiny = type(tiny_omni)(tmp_path, stops=True)
    text, codes, whole = tiny.answer(tiny.inputs(CONVERSATIONS["text"]), 60)
    chunks = await collect(chat(load_pipeline(args(tmp_path)), "text", max_tokens=60))
    assert [chunk["finish_reason"] for chunk in chunks if "finish_reason" in chunk] == ["stop"]
    assert text_of(chunks) == text
    assert 3 < len(codes) < FRAMES_PER_TOKEN + SPARE_FRAMES  # so not at our own limit
    np.testing.assert_allclose(audio_of(chunks), whole, atol=1e-4, rtol=0)


async def test_qwen3_omni_talker_starts_on_the_first_tokens_and_waits_for_more(omni, tiny_omni):
    thinker = Watched(omni.stages["thinker"], gate := asyncio.Event())
    chunks = []
    async for chunk in chat(rewired(omni, thinker=thinker), "text", max_tokens=20):
        if "audio" in chunk and not gate.is_set():
            assert not any("finish_reason" in earlier for earlier in chunks)
            gate.set()
        chunks.append(chunk)
    whole = tiny_omni.answer(tiny_omni.inputs(CONVERSATIONS["text"]), 20)[2]
    np.testing.assert_allclose(audio_of(chunks), whole, atol=1e-4, rtol=0)


async def test_qwen3_omni_text_requests_visit_only_the_thinker(omni):
    stages = {name: Watched(stage) for name, stage in omni.stages.items()}
    conversation = json.dumps({"messages": CONVERSATIONS["text"]})
    chunks = await collect(
        rewired(omni, **stages).chat(Job(), {"conversation": conversation, **GREEDY})
    )
    assert [name for name, stage in stages.items() if stage.calls] == ["thinker"]
    assert not any("embeddings" in chunk for chunk in chunks)


async def test_qwen3_omni_does_not_speak_a_stop_string(omni, omni_answers):
    thinker = Watched(omni.stages["thinker"])
    text = omni_answers["text"][0]
    shown, stop = text[: len(text) // 2], text[len(text) // 2 :]
    assert (
        text_of(await collect(chat(rewired(omni, thinker=thinker), "text", stop=[stop]))) == shown
    )
    spoken_tokens = sum(len(chunk["embeddings"]) for chunk in thinker.chunks)
    assert 0 < spoken_tokens <= TOKENS - 2


async def test_qwen3_omni_resumes_in_every_stage(tiny_omni):
    sampled = load_pipeline(args(tiny_omni.folder, talker_temperature=0.9))
    options = {"seed": 7, "sampling": {"temperature": 0.8}}
    whole = await collect(chat(sampled, "audio", **options))
    for stage in STAGES:
        mortal = Mortal(sampled.stages[stage], [1, 0 if stage in STAGES[:2] else 6])
        resumed = await collect(chat(rewired(sampled, **{stage: mortal}), "audio", **options))
        assert not mortal.lifetimes, stage
        assert text_of(resumed) == text_of(whole), stage
        np.testing.assert_allclose(audio_of(resumed), audio_of(whole), 0, 1e-4, err_msg=stage)


@pytest.fixture(scope="module")
def encoder(tiny_omni):
    return open_models(args(tiny_omni.folder))[0].load(Runtime("encoder", 1))


async def prompt_of(tiny_omni, encoder, messages):
    call = Call(Payload(task="chat"), stream_of(media_of(messages)))
    text = tiny_omni.tokenizer.apply_chat_template(messages, chat_template=TEMPLATE, tokenize=False)
    tokens = tiny_omni.tokenizer.encode(text)
    return with_media(tiny_omni.model.config, tokens, await collect(encoder.run(call)))


@pytest.mark.parametrize(
    "messages",
    [
        *WITH_SOUND.values(),
        [said(video(frames(8, 64, 64), sound(40_000), fps=2.9))],  # steps between positions
        [said(video(frames(4, 32, 64), sound(800)))],  # one row of sound
    ],
)
async def test_qwen3_omni_interleaves_a_video_and_its_sound_as_transformers_does(
    tiny_omni, encoder, messages
):
    prompt, inputs = await prompt_of(tiny_omni, encoder, messages), tiny_omni.inputs(messages)
    positions, _ = tiny_omni.model.thinker.get_rope_index(
        inputs["input_ids"],
        inputs.get("image_grid_thw"),
        inputs["video_grid_thw"],
        inputs["attention_mask"],
        use_audio_in_video=True,
        audio_seqlens=inputs["feature_attention_mask"].sum(1),
        second_per_grids=inputs["video_second_per_grid"],
    )
    assert prompt.tokens == inputs["input_ids"][0].tolist()
    np.testing.assert_allclose(prompt.positions(), positions[:, 0], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "name",
    [
        "wide and short",
        pytest.param("amid other media", marks=pytest.mark.extended),
        pytest.param("thinned", marks=pytest.mark.extended),
    ],
)
async def test_qwen3_omni_hears_a_video_as_generate_does(omni, tiny_omni, name):
    expected = reference_reply(tiny_omni, WITH_SOUND[name])
    talker = Watched(omni.stages["talker"])
    assert_same(await reply_to(rewired(omni, talker=talker), WITH_SOUND[name]), expected)
    assert np.array_equal(talker.codes, expected[1])


def test_qwen3_omni_use_audio_in_video_over_http(server, tiny_omni):
    messages, field = WITH_SOUND["amid other media"], {"use_audio_in_video": True}
    answer = ask_about(server, messages, "ethan", max_tokens=SHORT_REPLY, extra_body=field)
    assert_same(answer, reference_reply(tiny_omni, messages))
    silent = said(linked("video", video_file(frames(4, 32, 32))))
    refusal = server.http.post("/v1/chat/completions", json={"messages": [silent], **field})
    assert error_of(refusal) == (400, "messages[0].content[0].video_url")


async def test_qwen3_omni_caches_a_video_by_its_sound_too(tiny_omni, encoder):
    async def keys(track):
        messages = [said(video(frames(2, 32, 32), track))]
        return (await prompt_of(tiny_omni, encoder, messages)).cache_keys.tolist()

    assert await keys(sound(4000, 1)) == await keys(sound(4000, 1)) != await keys(sound(4000, 2))


@pytest.mark.extended
async def test_qwen3_omni_resumes_a_reply_about_a_video_with_sound(omni, tiny_omni):
    """All but the first run also find the prompt in the prefix caches."""
    messages = WITH_SOUND["amid other media"]
    expected = reference_reply(tiny_omni, messages)
    for stage in STAGES:
        mortal = Mortal(omni.stages[stage], [1, 0 if stage in STAGES[:2] else 3])
        assert_same(await reply_to(rewired(omni, **{stage: mortal}), messages), expected)
        assert not mortal.lifetimes, stage


@pytest.fixture(scope="module")
def vocoder(tiny_omni):
    return open_models(args(tiny_omni.folder))[0].load(Runtime("vocoder", 1))


@settings(max_examples=25)
@given(sizes=st.lists(st.integers(1, 30), min_size=1, max_size=8))
def test_qwen3_omni_streamed_code2wav_equals_whole(tiny_omni, vocoder, sizes):
    codes = np.random.default_rng(0).integers(0, CODES, (sum(sizes), BOOKS))
    pieces = np.split(codes, np.cumsum(sizes)[:-1])
    inputs = stream_of(OmniCodes(codes=piece, begins=n == 0) for n, piece in enumerate(pieces))
    chunks = asyncio.run(collect(vocoder.run(Call(Payload(), inputs))))
    assert all(a.offset + len(a.audio) == b.offset for a, b in pairwise(chunks))
    np.testing.assert_allclose(audio_of(chunks), tiny_omni.whole(codes), atol=1e-4, rtol=0)


async def test_qwen3_omni_gives_each_clip_of_a_batch_its_own_rows(tiny_omni, encoder):
    clips = [sound(length) for length in [*range(800, 33_000, 1237), 16_000, 128_000, 128_160]]
    chunks = await asyncio.gather(
        *(encoder.encode(AudioInput(audio=c, sample_rate=16_000)) for c in clips)
    )
    for clip, chunk in zip(clips, chunks, strict=True):
        inputs = tiny_omni.inputs([user(("audio", clip))])
        with torch.no_grad():
            rows = tiny_omni.model.thinker.get_audio_features(
                inputs["input_features"], inputs["feature_attention_mask"]
            )
        assert (
            len(chunk.bulk["rows"]) == (inputs["input_ids"] == tiny_omni.id("<|audio_pad|>")).sum()
        )
        np.testing.assert_allclose(chunk.bulk["rows"], rows.last_hidden_state, atol=1e-4)


async def test_qwen3_omni_reads_a_text_as_if_it_had_written_it(omni, tiny_omni):
    text, talker = "Go two.", Watched(omni.stages["talker"])
    spoken = stream_of([{"text": "<think>Hm.</think>**Go** 2. 🎉"}])
    await collect(rewired(omni, talker=talker).speak(Job(), spoken, Voice("aiden")))
    inputs = tiny_omni.inputs(
        [{"role": "user", "content": f"Read this aloud, word for word:\n{text}"}]
    )
    forced = [*tiny_omni.tokenizer.encode(text), tiny_omni.id("<|im_end|>")]
    inputs["thinker_prefix_allowed_tokens_fn"] = lambda _, so_far: [
        forced[len(so_far) - inputs["input_ids"].shape[1]]
    ]
    assert np.array_equal(talker.codes, tiny_omni.answer(inputs, len(forced), "aiden")[1])


@pytest.mark.extended
async def test_qwen3_omni_speaks_a_long_text_in_passages_and_resumes(tiny_omni, tmp_path):
    type(tiny_omni)(tmp_path, stops=True)
    omni = load_pipeline(args(tmp_path))
    talker = Watched(omni.stages["talker"])
    text = [{"text": "This is one sentence of a long text. "} for _ in range(25)]
    text = [{"text": '<break time="1s"/>Go\n\n'}, *text, {"text": '<break time="2s"/>'}]
    whole = await collect(
        rewired(omni, talker=talker).speak(Job(), stream_of(text), Voice("ethan"))
    )
    assert sum(chunk["begins"] and "pause" not in chunk for chunk in talker.chunks) >= 4
    quiet = [len(chunk.audio) / chunk.sample_rate for chunk in whole if not chunk.audio.any()]
    assert quiet == pytest.approx([1, 0.45, 2])
    assert all(a.offset + len(a.audio) == b.offset for a, b in pairwise(whole))
    mortals = {
        name: Mortal(omni.stages[name], [1, 2, 1 + 2 * n]) for n, name in enumerate(STAGES[1:])
    }
    resumed = await collect(rewired(omni, **mortals).speak(Job(), stream_of(text), Voice("ethan")))
    np.testing.assert_allclose(audio_of(resumed), audio_of(whole), atol=1e-4, rtol=0)


@pytest.mark.extended
def test_qwen3_omni_speech_route(server):
    voices = [voice["id"] for voice in server.http.get("/v1/audio/voices").json()["voices"]]
    assert voices == ["ethan", "aiden", "chelsie"]
    spoken = [server.say("Hi.", voice=voice) for voice in ("alloy", "Ethan", "aiden", "chelsie")]
    assert spoken[0] == spoken[1]
    assert len(set(spoken)) == 3
    for speed in (0.25, 1.5, 4):
        length = len(samples(server.say("Hi.", speed=speed))[0])
        assert length == pytest.approx(len(samples(spoken[0])[0]) / speed, rel=0.05)
    assert len(samples(server.say("🎉"))[0]) == 2400
    timed = {"input": "Hi.", "stream": True, "word_timestamps": True}
    assert error_of(server.http.post("/v1/audio/speech", json=timed)) == (400, "word_timestamps")


async def test_qwen3_omni_transcribes_by_asking(omni, tiny_omni):
    window = stream_of([{"audio": (audio := sound(8000)), "sample_rate": 16_000}])
    (chunk,) = await collect(omni.transcribe(Job(), window, {"language": "fr"}))
    message = user(("audio", audio), ("text", "Transcribe the French audio into text."))
    assert chunk["text"].startswith(" " + tiny_omni.answer(tiny_omni.inputs([message]), 4)[0])


async def test_qwen3_omni_gives_a_transcripts_log_probabilities(omni, tiny_omni):
    window = stream_of([{"audio": (audio := sound(8000)), "sample_rate": 16_000}])
    (chunk,) = await collect(omni.transcribe(Job(), window, {"logprobs": True}))
    message = user(("audio", audio), ("text", "Transcribe the audio into text."))
    reference = tiny_omni.model.thinker.generate(
        **tiny_omni.inputs([message]),
        max_new_tokens=4,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    expected = torch.cat(reference.logits).log_softmax(-1)[range(4), list(chunk.tokens[:4])]
    assert [each.logprob for each in chunk.logprobs[:4]] == pytest.approx(expected, abs=1e-3)
    assert_spelt_by_logprobs(chunk)


def test_qwen3_omni_pixel_budgets_are_separate(tiny_omni):
    def tokens(kind, data, **options):
        with serving(load_pipeline(args(tiny_omni.folder, **options))) as server:
            usage = [
                server.ask(p, max_tokens=1).usage.prompt_tokens for p in ("", [linked(kind, data)])
            ]
        return usage[1] - usage[0] - 2

    image, video = image_file(frames(1, 320, 320)[0]), video_file(frames(4, 320, 320))
    budgets = {"image_pixels": 128 * 128, "video_pixels": 64 * 64}
    assert (tokens("image", image, **budgets), tokens("video", video, **budgets)) == (16, 2 * 4)


@pytest.mark.parametrize(
    ("part", "field"),
    [
        (linked("image", b"junk"), "image_url"),
        (linked("video", sound_file(sound(800), 16_000)), "video_url"),
        (linked("image", image_file(frames(1, 1100, 1100)[0])), "image_url"),
        (inline(sound_file(np.zeros(16_000 * 80), 16_000)), "input_audio"),
    ],
)
def test_qwen3_omni_refuses_bad_media_and_what_overflows_its_context(server, part, field):
    body = {"messages": [{"role": "user", "content": [part]}]}
    assert error_of(server.http.post("/v1/chat/completions", json=body)) == (
        400,
        f"messages[0].content[0].{field}",
    )


def test_qwen3_omni_placeholders_in_text_stay_text(server):
    parts = [
        {"type": "text", "text": "<|audio_pad|><|image_pad|>"},
        inline(sound_file(sound(900), 16_000)),
    ]
    assert server.ask(parts, max_tokens=2).choices[0].message.content


@pytest.mark.parametrize("stage", STAGES)
def test_qwen3_omni_stage_reads_only_its_own_tensors(tiny_omni, tmp_path, stage):
    folder = shutil.copytree(tiny_omni.folder, tmp_path / "model")
    index = json.loads((path := folder / "model.safetensors.index.json").read_text())
    towers = ("thinker.audio_tower.", "thinker.visual.")
    own = {
        name: file
        for name, file in index["weight_map"].items()
        if name.startswith(PREFIXES[stage]) and name.startswith(towers) == (stage == "encoder")
    }
    for file in set(index["weight_map"].values()) - set(own.values()):
        (folder / file).unlink()
    path.write_text(json.dumps({"weight_map": own}))
    open_models(args(folder))[0].load(Runtime(stage, 1)).check_health()

    del own[lost := max(own, key=lambda name: "experts" in name)]
    path.write_text(json.dumps({"weight_map": own}))
    with pytest.raises(ConfigError, match=f"lacks the tensor {lost}$"):
        open_models(args(folder))[0].load(Runtime(stage, 1))


def test_qwen3_omni_without_a_voice_has_two_stages(tiny_omni, tmp_path):
    folder = shutil.copytree(tiny_omni.folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"enable_audio_output": False}))
    pipeline = load_pipeline(args(folder))
    assert list(pipeline.stages) == ["encoder", "thinker"]
    with serving(pipeline) as server:
        assert server.ask("Hi", max_tokens=2).choices[0].message.content


def test_qwen3_omni_runs_in_bfloat16(tiny_omni, omni_answers):
    with serving(load_pipeline(args(tiny_omni.folder, precision="bfloat16"))) as server:
        text, audio = ask(server, "mixed")
    assert text[0] == omni_answers["mixed"][0][0]
    assert audio.std() == pytest.approx(omni_answers["mixed"][2].std(), rel=0.2)


def test_qwen3_omni_long_prompts_are_prefilled_in_blocks(server, omni_answers, monkeypatch):
    monkeypatch.setattr("omni_ray.engines.torch.attention.QUERY_BLOCK", 7)
    assert_same(ask(server, "mixed"), omni_answers["mixed"])
