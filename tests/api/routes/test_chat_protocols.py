"""What holds alike for chat completions, Responses and Messages, and chat's own extra fields."""

import base64
import json
import logging
from contextlib import nullcontext
from dataclasses import replace

import anthropic
import pytest

from omni_ray.api.inputs.completion import from_completion
from omni_ray.api.inputs.picture_settings import check_picture_settings
from omni_ray.api.schemas.chat import ChatRequest
from omni_ray.api.signing import Signer
from omni_ray.config import Args
from omni_ray.errors import InvalidRequest
from omni_ray.in_process import load_pipeline
from omni_ray.runtime import metrics
from omni_ray.stages import Cloning, Sample
from tests import scripted
from tests.api.routes.protocols import (
    HI,
    MULTIMODAL,
    PROMPT_TOKENS,
    SPEC,
    Teller,
    claude,
    message_events,
    message_of,
    refusal_of,
    response_events,
)
from tests.scripted import Mortal
from tests.support import Recorder, error_of, serving, sound_file, tone, until
from tests.tiny.requests import frames, image_file

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
MESSAGES, COUNT = "/v1/messages", "/v1/messages/count_tokens"
BODIES = {RESPONSES: {"input": "Hi"}, MESSAGES: {"messages": HI, "max_tokens": 9}}
BODIES[COUNT] = {"messages": HI}
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("look_up", "cancel")]
CLIP = base64.b64encode(sound_file(tone(1.5), 16_000)).decode()
VIDEO = {"type": "video_url", "video_url": "data:,"}


def chat(server, **body):
    return server.http.post(CHAT, json={"messages": HI, **body})


def test_keys_limits_usage_and_metrics_hold_on_each_route(tmp_path, caplog):
    caplog.set_level(logging.INFO, "omni_ray.usage")
    keys = {f"k{n}": {"key": f"sk{n}", "requests_per_minute": 1} for n in range(3)}
    keys["few"] = {"key": "sk-few", "tokens_per_minute": 1}
    (file := tmp_path / "keys.yaml").write_text(json.dumps(keys))
    recorder = Recorder()

    def lines():
        found = [json.loads(r.getMessage()) for r in caplog.records if r.name == "omni_ray.usage"]
        return {it["key"]: it for it in found if it["status"] == 200}

    with Teller().serving(keys_file=file, metrics=recorder) as server:

        def send(path, key):
            return server.http.post(path, json=BODIES[path], headers={"x-api-key": key})

        for n, path in enumerate(BODIES):
            replies = [send(path, key) for key in ("wrong", f"sk{n}", f"sk{n}")]
            assert [reply.status_code for reply in replies] == [401, 200, 429]
            line = until(lambda n=n: lines().get(f"k{n}"))
            used = (0, 0) if path == COUNT else (PROMPT_TOKENS, 2)
            assert (line["route"], line["prompt_tokens"], line["completion_tokens"]) == (
                path,
                *used,
            )
            assert sum(recorder.values(metrics.USAGE_PROMPT_TOKENS, key=f"k{n}")) == used[0]
            assert until(
                lambda n=n: recorder.values(metrics.USAGE_REQUESTS, key=f"k{n}", outcome="ok")
            )
        assert refusal_of(replies[2])[1] == "rate_limit_error"
        paths = (COUNT, COUNT, MESSAGES, RESPONSES)
        assert [send(path, "sk-few").status_code for path in paths] == [200, 200, 200, 429]
        with pytest.raises(anthropic.AuthenticationError) as caught:
            claude(server, "wrong").messages.count_tokens(model="claude-opus-5", messages=HI)
        assert caught.value.body["request_id"] == caught.value.request_id


def test_a_reply_outlives_its_thinkers_on_each_route():
    teller, recorder = Teller(), Recorder()
    teller.tell(*"abcde")
    stages = teller.stages()
    mortal = stages.pipeline.stages["thinker"] = Mortal(stages.clients["thinker"], [])
    with serving(stages.pipeline, metrics=recorder) as server:

        def send(path):
            mortal.lifetimes = [2, 1]
            reply = server.http.post(path, json=BODIES[path] | {"stream": True})
            assert not mortal.lifetimes
            return reply

        events = response_events(send(RESPONSES))
        assert [e.delta for e in events if e.type.endswith("delta")] == list("abcde")
        events = message_events(send(MESSAGES))
        assert [e.delta.text for e in events if e.type == "content_block_delta"] == list("abcde")
        assert send(COUNT).json() == {"input_tokens": PROMPT_TOKENS}
    assert recorder.values(metrics.USAGE_PROMPT_TOKENS) == [PROMPT_TOKENS] * 2
    assert (recorder.values(metrics.USAGE_COMPLETION_TOKENS), stages.running) == ([5, 5], 0)


def test_an_image_makes_the_same_prompt_in_each_protocol():
    teller, seen = Teller(), []
    data = base64.b64encode(image_file(frames(1, 16, 32)[0])).decode()
    url = f"data:image/png;base64,{data}"
    with teller.serving(MULTIMODAL) as server:
        for path, field, text, image in [
            (CHAT, "messages", "text", {"type": "image_url", "image_url": url}),
            (RESPONSES, "input", "input_text", {"type": "input_image", "image_url": url}),
            (
                COUNT,
                "messages",
                "text",
                {"type": "image", "source": {"type": "base64", "data": data}},
            ),
        ]:
            message = {"role": "user", "content": [image, {"type": text, "text": "What?"}]}
            assert server.http.post(path, json={field: [message]}).status_code == 200
            seen.append((teller.conversation, [each["frames"].shape for each in teller.media]))
    assert (seen, seen[0][1]) == ([seen[0]] * 3, [(1, 16, 32, 3)])


@pytest.mark.extended
@pytest.mark.parametrize("family", ["qwen3_omni", "minicpm_o"])
def test_an_omni_model_counts_an_images_tokens_as_it_runs(tiny_omni, mini, family):
    data = base64.b64encode(image_file(frames(1, 64, 96)[0])).decode()
    image = {"type": "image", "source": {"type": "base64", "data": data}}
    body = {"messages": [{"role": "user", "content": [image, {"type": "text", "text": "Hi"}]}]}
    pipeline = mini if family == "minicpm_o" else load_pipeline(Args(omni=str(tiny_omni.folder)))
    with serving(pipeline) as server:
        plain, counted, long = (
            server.http.post(COUNT, json=each).json()["input_tokens"]
            for each in (BODIES[COUNT], body, body | {"system": "a b " * 30_000})
        )
        usage = message_of(server.http.post(MESSAGES, json=body | {"max_tokens": 1})).usage
    assert plain < counted == usage.input_tokens
    assert long > pipeline.spec("chat").multimodal.context


def test_a_chat_honours_names_refusals_allowed_tools_and_stage_sampling(told, teller):
    messages = [HI[0] | {"name": "ann"}, {"role": "assistant", "refusal": "No."}, *HI]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS[1:]}}
    stages = [{"temperature": 0.25, "top_k": 3, "max_tokens": 9}, {"temperature": 5}]
    body = {"tools": TOOLS, "tool_choice": choice, "sampling_params_list": stages, "top_k": 1}
    idle = {"function_call": "auto", "echo": False, "reasoning_effort": "low", "store": True}
    assert chat(told, messages=messages, **body, **idle).status_code == 200
    options, conversation = teller.options, teller.conversation
    assert conversation["messages"][:2] == [messages[0], {"role": "assistant", "content": "No."}]
    assert [tool["function"]["name"] for tool in conversation["tools"]] == ["cancel"]
    assert conversation["must_call"] is True
    assert (dict(options.sampling), options.max_tokens) == ({"temperature": 0.25, "top_k": 1}, 9)


@pytest.mark.parametrize(
    "body",
    [
        {"web_search_options": {}},
        {"moderation": {"model": "m"}},
        {"function_call": {"name": "look_up"}},
        {"continue_final_message": True},
        {"add_generation_prompt": False},
        {"guided_choice": ["a"]},
        {"bad_words": ["a"]},
        {"ref_audio": CLIP},  # this model does not clone
        {"speaker_embedding": [0.5]},
        {"x_vector_only_mode": True},
    ],
    ids=lambda body: next(iter(body)),
)
def test_a_chat_refuses_what_it_cannot_honour(told, body):
    assert error_of(chat(told, modalities=["audio"], **body)) == (400, next(iter(body)))


def test_picture_settings_are_refused_only_beside_a_picture():
    settings = {"mm_processor_kwargs": {"fps": 1}}
    with Teller().serving(MULTIMODAL) as server:
        assert chat(server, **settings).status_code == 200
        reply = chat(server, messages=[{"role": "user", "content": [VIDEO]}], **settings)
    assert error_of(reply) == (400, "mm_processor_kwargs.fps")


@pytest.mark.parametrize(
    "setting, kind, slices, is_refused",
    [
        ("mm_processor_kwargs.max_slice_nums", "image", False, False),
        ("mm_processor_kwargs.max_slice_nums", "image", True, True),
        ("mm_processor_kwargs.fps", "image", False, False),
        ("mm_processor_kwargs.max_pixels", "image", False, True),
        ("mm_processor_kwargs.max_pixels", "audio", False, False),
        ("media_io_kwargs.video", "image", False, False),
        ("media_io_kwargs.video", "video", False, True),
    ],
)
def test_a_picture_setting_is_refused_only_if_it_could_apply(setting, kind, slices, is_refused):
    model = replace(MULTIMODAL.multimodal, pixels_per_token=100 if slices else None)
    with pytest.raises(InvalidRequest, match=setting) if is_refused else nullcontext():
        check_picture_settings([setting], [kind], model)


@pytest.mark.parametrize("route", [RESPONSES, MESSAGES])
def test_chats_other_fields_are_honoured_or_refused(route):
    teller = Teller()
    honoured = {"ignore_eos": True, "min_tokens": 2, "logit_bias": {"5": 1}, "stop_token_ids": [7]}
    refused = {"n": 2, "logprobs": True, "max_completion_tokens": 5, "guided_json": {"a": 1}}
    refused |= {"response_format": {"type": "json_object"}, "chat_template": "x"}
    refused |= {"messages": HI, "system": "x"} if route == RESPONSES else {"stop": "x"}
    with teller.serving() as server:
        assert server.http.post(route, json=BODIES[route] | honoured).status_code == 200
        for field, value in refused.items():
            reply = server.http.post(route, json=BODIES[route] | {field: value})
            assert reply.status_code == 400 and reply.json()["error"]["message"].startswith(field)
    options = teller.options
    assert (options.ignore_eos, options.min_tokens) == (True, 2)
    assert (list(map(tuple, options.logit_bias)), list(options.stop_tokens)) == ([(5, 1)], [7])


def test_the_sdks_count_input_tokens_and_run_tools(told):
    counted = told.openai.responses.input_tokens.count(input="Hi")
    assert (counted.object, counted.input_tokens) == ("response.input_tokens", PROMPT_TOKENS)
    runner = claude(told).beta.messages.tool_runner(
        model="claude-x", max_tokens=9, messages=HI, tools=[]
    )
    assert runner.until_done().stop_reason == "end_turn"


def test_a_chat_speaks_in_the_voice_of_its_clip():
    heard = []

    async def encoder(call):
        clip = (await anext(call.inputs))["clip"]
        for n, stage in enumerate(("talker", "vocoder")):
            yield {"offset": n, "to": stage, "clip": clip}

    async def talker(call):
        heard.append(((await call.conditioning("clip"))["clip"], call.request["ref_text"]))
        yield {"offset": 0}

    async def vocoder(call):
        await call.conditioning("clip")
        await anext(call.inputs)
        yield {"offset": 0, "audio": tone(0.1), "sample_rate": 24_000}

    routes = SPEC.routes | {"speak": ("encoder", "talker", "vocoder")}
    spec = replace(SPEC, routes=routes, cloning=Cloning({"plain": Sample(b"own", "Own.")}, True))
    stages = scripted.Stages(spec=spec, encoder=encoder, talker=talker, vocoder=vocoder)
    cloned = {"ref_audio": CLIP, "ref_text": "Said."}
    with serving(stages.pipeline) as server:
        for body in (
            {},
            cloned,
            {"extra_body": cloned},
            {"references": [{"audio_path": CLIP, "text": "Said."}]},
            cloned | {"x_vector_only_mode": True},
        ):
            assert chat(server, modalities=["audio"], **body).status_code == 200
        assert chat(server, modalities=["audio"], instructions="Whisper.").status_code == 200
    clip = base64.b64decode(CLIP)
    assert heard == [(b"own", "Own."), *[(clip, "Said.")] * 3, (clip, ""), (b"own", "Own.")]
    assert stages["talker"].calls[-1].request["instructions"] == "Whisper."


@pytest.mark.parametrize(
    ("fields", "with_sound"),
    [
        ({}, False),
        ({"use_audio_in_video": True}, True),
        ({"mm_processor_kwargs": {"use_audio_in_video": True}}, True),
        ({"extra_body": {"mm_processor_kwargs": {"use_audio_in_video": True}}}, True),
    ],
)
def test_use_audio_in_video_marks_only_videos(fields, with_sound):
    content = [VIDEO, {"type": "image_url", "image_url": "data:,"}]
    body = ChatRequest(messages=[{"role": "user", "content": content}], **fields)
    attachments = from_completion(body, Signer("test")).attachments
    assert [item.with_sound for item in attachments] == [with_sound, False]
