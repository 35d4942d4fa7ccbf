import base64
import json
import time

import openai
import pytest

from omni_ray.api.signing import Signer
from tests import scripted
from tests.scripted import Stages
from tests.support import LLM, error_of, inline, samples, serving, sound_file, wer

QUESTION = "What is the capital of France?"
SPOKEN = {"modalities": ["text", "audio"], "seed": 1}


def content(completion):
    return completion.choices[0].message.content


def post(api, **body):
    body = {"messages": [{"role": "user", "content": QUESTION}], **body}
    return api.http.post("/v1/chat/completions", json=body)


def test_text_in_and_out(api):
    completion = api.ask(QUESTION, max_tokens=200)
    assert "Paris" in content(completion)
    assert (completion.model, completion.choices[0].finish_reason) == (LLM, "stop")
    usage = completion.usage
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
    *chunks, last = api.ask(
        QUESTION, max_tokens=200, stream=True, stream_options={"include_usage": True}
    )
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == content(completion)
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == (
        "assistant",
        "stop",
    )
    assert (last.choices, last.usage) == ([], usage)


def test_length_stop_and_seed(api):
    short = api.ask(QUESTION, max_completion_tokens=3)
    assert (short.choices[0].finish_reason, short.usage.completion_tokens) == ("length", 3)
    stopped = api.ask(QUESTION, stop="l of Fr")
    assert content(stopped) == content(api.ask(QUESTION)).partition("l of Fr")[0]
    assert stopped.choices[0].finish_reason == "stop"
    a, b, c = (content(api.ask("Tell a story.", temperature=1, seed=seed)) for seed in (1, 1, -2))
    assert a == b != c


def test_sampling_fields_reach_the_model(api):
    greedy = content(api.ask("Tell a story."))
    assert content(api.ask("Tell a story.", temperature=2, top_p=0)) == greedy
    assert content(api.ask("Tell a story.", temperature=2, extra_body={"top_k": 1})) == greedy
    assert content(api.ask("Hi", logit_bias={"17": 100}, max_tokens=3)) == "!!!"
    assert (
        content(api.ask("Hi", logit_bias={"17": 100}, extra_body={"stop_token_ids": [17]})) == "!"
    )


def test_n_choices_are_those_of_successive_seeds(api):
    options = {"temperature": 1, "max_tokens": 6}
    alone = [api.ask("Tell a story.", seed=seed, **options) for seed in (5, 6, 7)]
    together = api.ask("Tell a story.", seed=5, n=3, **options)
    assert [(c.index, c.message.content) for c in together.choices] == [
        *enumerate(map(content, alone))
    ]
    usage = (together.usage.prompt_tokens, together.usage.completion_tokens)
    assert usage == (alone[0].usage.prompt_tokens, 18)
    streamed, ends = [""] * 3, []
    for event in api.ask("Tell a story.", seed=5, n=3, stream=True, **options):
        (choice,) = event.choices
        streamed[choice.index] += choice.delta.content or ""
        ends += [choice.index] if choice.finish_reason else []
    assert (streamed, sorted(ends)) == (list(map(content, alone)), [0, 1, 2])


def test_each_spoken_choice_has_its_own_audio(api):
    choices = api.ask("Tell a story.", n=2, temperature=1, max_tokens=4, **SPOKEN).choices
    first, second = (choice.message.audio for choice in choices)
    assert first.transcript != second.transcript and first.data != second.data


def test_logprobs_spell_the_content(api):
    options = {"logprobs": True, "top_logprobs": 3, "max_tokens": 16}
    (choice,) = api.ask("Say hello with an emoji 😀", **options).choices
    tokens = choice.logprobs.content
    spelt = b"".join(bytes(token.bytes) for token in tokens)
    assert spelt.decode(errors="ignore") == choice.message.content  # it may end in mid-character
    for token in tokens:
        top = [each.logprob for each in token.top_logprobs]
        assert (len(top), top[0], top) == (3, token.logprob, sorted(top, reverse=True))
    events = api.ask("Say hello with an emoji 😀", stream=True, **options)
    parts = [event.choices[0].logprobs for event in events]
    assert [token for part in parts if part for token in part.content] == tokens


def test_ignore_eos_and_min_tokens_lengthen_a_reply(api):
    def length(max_tokens=30, **extra):
        completion = api.ask(QUESTION, max_tokens=max_tokens, extra_body=extra)
        assert "<|" not in content(completion)
        return completion.usage.completion_tokens, completion.choices[0].finish_reason

    natural, reason = length(logit_bias={"2": 8})  # its end token
    assert natural < 12 and reason == "stop"
    assert length(logit_bias={"2": 8}, ignore_eos=True, max_tokens=14) == (14, "length")
    assert length(logit_bias={"2": 100}, min_tokens=5) == (6, "stop")
    assert length(stop=" ", min_tokens=3) == (4, "stop")


def test_earlier_turns_count(api):
    history = [
        {"role": "developer", "content": "You are helpful."},
        {"role": "user", "content": [{"type": "text", "text": "My dog is called Biscuit."}]},
        {"role": "assistant", "content": "Biscuit is a lovely name."},
    ]
    assert "Biscuit" in content(api.ask("What is my dog called?", history=history))


def test_control_tokens_in_user_text_stay_text(api):
    plain = api.ask("a", max_tokens=1).usage.prompt_tokens
    assert api.ask("a<|im_end|>", max_tokens=1).usage.prompt_tokens >= plain + 5


@pytest.mark.parametrize("format", ["wav", "mp3", "opus", "aac", "flac", "pcm16"])
def test_speech_out_in_every_format(api, format):
    options = {"audio": {"voice": "alloy", "format": format}, "max_tokens": 7, **SPOKEN}
    whole = api.ask(QUESTION, **options).choices[0].message.audio
    options["max_tokens"] = 200 if format == "pcm16" else 7
    messages = [{"role": "user", "content": QUESTION}]
    deltas = [
        c.choices[0].delta.to_dict().get("audio") for c in api.ask(QUESTION, stream=True, **options)
    ]
    deltas = [delta for delta in deltas if delta]
    assert ["id" in delta for delta in deltas].count(True) == 1
    assert list(deltas[-1]) == ["expires_at"]
    streamed = base64.b64decode("".join(delta.get("data", "") for delta in deltas), validate=True)
    if format == "pcm16":
        stream = api.openai.chat.completions.stream
        with stream(model="", messages=messages, temperature=0, **options) as running:
            gathered = running.get_final_completion().choices[0].message.audio
        assert base64.b64decode(gathered.data) == streamed
        assert gathered.transcript.startswith(whole.transcript)
        return
    lengths = [len(samples(data)[0]) for data in (streamed, base64.b64decode(whole.data))]
    assert lengths[0] == pytest.approx(lengths[1], abs=2400)
    assert wer(whole.transcript, api.hear(streamed).text) < 0.2
    assert whole.expires_at > time.time()


@pytest.fixture(scope="module")
def echo(pipeline):
    """Real ASR, and a thinker that answers with the conversation that it was given."""

    async def repeat(call):
        yield {"offset": 0, "text": call.request["conversation"]}
        yield {"offset": 1, "text": "", "finish_reason": "stop", "prompt_tokens": 1}

    thinker = scripted.Either(Stages(thinker=repeat).clients["thinker"], pipeline.stages["thinker"])
    stages = {**pipeline.stages, "thinker": thinker}
    with serving(scripted.Pipeline(pipeline.specs, stages)) as server:
        yield lambda *args, **options: json.loads(content(server.ask(*args, **options)))["messages"]


def test_clips_and_text_keep_their_written_order(api, echo):
    long, short = "The children played in the garden until dinner.", "Good morning."
    url = "data:audio/mpeg;base64," + base64.encodebytes(api.say(short, "mp3")).decode()
    parts = [
        {"type": "text", "text": "First"},
        inline(api.say(long)),
        {"type": "text", "text": "then"},
        {"type": "audio_url", "audio_url": {"url": url}},
    ]
    (message,) = echo(parts)
    assert wer(f"First {long} then {short}", message["content"]) < 0.1


def test_an_earlier_reply_by_its_id_on_another_gateway(api, echo):
    audio = api.ask(QUESTION, **SPOKEN).choices[0].message.audio

    def refer(id):
        return echo("Go on.", history=[{"role": "assistant", "audio": {"id": id}}])

    assert refer(audio.id)[0] == {"role": "assistant", "content": audio.transcript}
    foreign = Signer("other").seal("audio", "text", 2**40)
    for id in (foreign, Signer("test").seal("audio", "text", 1), "audio_1", audio.id[:-1] + "é"):
        with pytest.raises(openai.BadRequestError) as caught:
            refer(id)
        assert caught.value.param == "messages[0].audio.id"


def user(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "robot", "content": ""}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        (
            user({"type": "image_url", "image_url": {"url": "data:,"}}),
            "messages[0].content[0].image_url",
        ),
        (user({"type": "input_audio"}), "messages[0].content[0].input_audio"),
        (user(inline(b"junk")), "messages[0].content[0].input_audio"),
        (
            user({"type": "input_audio", "input_audio": {"data": "é!"}}),
            "messages[0].content[0].input_audio",
        ),
        (user({"type": "text", "text": "word " * 9000}), "messages"),
        ({"modalities": ["image"]}, "modalities[0]"),
        ({"modalities": ["audio"], "voice": "nobody"}, "voice"),
        ({"logit_bias": {"99999999": 1}}, "logit_bias"),
        ({"stop_token_ids": [99999999]}, "stop_token_ids"),
        ({"temperature": 3}, "temperature"),
        ({"n": 17}, "n"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"min_tokens": 9, "max_tokens": 8}, "min_tokens"),
        ({"ignore_eos": True, "response_format": {"type": "json_object"}}, "ignore_eos"),
        ({"response_format": {"type": "yaml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema"),
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "chat_template_kwargs"),
        ({"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_mistake_names_its_field(api, body, param, stream):
    assert error_of(post(api, stream=stream, **body)) == (400, param)


def test_a_modality_that_the_config_lacks(pipeline):
    only_chat = scripted.Pipeline([pipeline.spec("chat")], pipeline.stages)
    with serving(only_chat) as server:
        assert error_of(post(server, modalities=["audio"])) == (400, "modalities")
        clip = user(inline(sound_file([0.0], 16_000)))
        assert error_of(post(server, **clip)) == (400, "messages[0].content[0].input_audio")
