import pytest
from fastapi.responses import JSONResponse
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.cli.eval.daily_omni.layout import read_questions
from omni_ray.cli.eval.daily_omni.letters import chosen_letter
from omni_ray.cli.eval.daily_omni.media import Media
from omni_ray.config import Args
from omni_ray.errors import OmniError
from omni_ray.in_process import load_pipeline
from tests.cli.eval.support import daily_omni, evaluate, question, refusal, write
from tests.support import encoded, serving, tone

FORMS = (
    *("{}", "{}.", " {}\n", "({})", "**{}**", "**{}.** A cat", "({}) A Black man", "{}) Plan B"),
    *("{}. A → B, or C", "{}\nBecause D is wrong.", "Answer: {}", "**Answer:** {}", "答案是{}。"),
    *("选{}", "The answer is ({}) The cat", r"$\boxed{{{}}}$", "<answer>{}</answer>"),
    *("A cat walks in, so {}.", "{} is correct.", "I choose option {}, a cat."),
    *("<think>The answer is A. Or B?</think>{}", "Surely B.</think>\n\n{}"),
    "The answer is B. No, wait. The correct answer is {}.",
)
HEDGES = (
    *("{} or {}", "{}, {}", "**{}** and **{}**", "{}/{}", "The answer is {} or {}."),
    *("{}. A cat\n{}. A dog", "It may be {}. It may be {}."),
)


@given(st.sampled_from(FORMS), st.sampled_from("ABCD"))
def test_the_letter_is_found_in_each_form(form, letter):
    assert chosen_letter(form.format(letter), "ABCD") == letter


@given(st.sampled_from(HEDGES), st.permutations("ABCD"))
def test_a_hedge_chooses_nothing(form, letters):
    assert chosen_letter(form.format(*letters), "ABCD") is None


@given(st.text("ABCDEab .:()*\n答案是", max_size=20) | st.text(max_size=20))
def test_a_letter_is_always_an_offered_one_from_the_reply(reply):
    assert chosen_letter(reply, "ABC") in {None, *set("ABC").intersection(reply.upper())}


@pytest.mark.parametrize(
    "reply",
    [
        *("", "E", "A dog barks.", "A Black man speaks", "The answer is a dog", "Definitely"),
        *("I'd say a T-shirt", "It is not B.", "<think>The answer is B", "3D", "A-list"),
    ],
)
def test_a_word_is_no_letter(reply):
    assert chosen_letter(reply, "ABCD") is None


def test_accuracy_by_type_with_every_failure_as_a_wrong_answer(scripted, tmp_path):
    cut = JSONResponse({"choices": [{"message": {"content": None}, "finish_reason": "length"}]})
    replies = iter(["b", "C.", "The answer is B", "Who knows?", cut, refusal(500)])
    scripted.chat = lambda fields: next(replies)
    questions = [question(answer="B")] * 2
    questions += [question(answer="B", kind="Reasoning", video_duration="60s")] * 4
    flags = ("--concurrency", 1, "--max-failures", 3, "--threshold", "34%")
    run = evaluate(scripted, "daily-omni", daily_omni(tmp_path, questions), *flags)
    assert run.failures == [None, None, None, "parse", "parse", "request"]
    by_group = {group: value for (group, _), value in run.scores.items()}
    halves, quarters = ("Inference", "30s videos"), ("Reasoning", "60s videos")
    assert by_group == dict.fromkeys(halves, 0.5) | dict.fromkeys(quarters, 0.25) | {"all": 2 / 6}
    assert run.status == 3
    assert run.results["reason"] == "the accuracy of 'all' is 33.33%, and its threshold is 34.00%"
    assert run.results["samples"][3]["reply"] == "Who knows?"
    assert "--max-tokens" in run.results["samples"][4]["failure"]["message"]


@pytest.mark.parametrize(
    ("media", "parts"),
    [
        ("video+audio", ["video_url", "input_audio"]),
        ("audio-in-video", ["video_url"]),
        ("video", ["video_url"]),
        ("audio", ["input_audio"]),
    ],
)
def test_what_each_kind_of_media_sends(scripted, tmp_path, media, parts):
    scripted.chat = lambda fields: "A"
    daily_omni(tmp_path, [question("Who says {hi}?", Choice=["A. A cat", "A dog"])])
    flags = ("--media", media, "--system", "Be brief.", "--threshold", "100%")
    assert evaluate(scripted, "daily-omni", tmp_path, *flags).status == 0
    (sent,) = scripted.requests["chat"]
    system, user = sent["messages"]
    assert (system["content"], sent["temperature"], sent["modalities"]) == (
        "Be brief.",
        0,
        ["text"],
    )
    assert [part["type"] for part in user["content"]] == [*parts, "text"]
    assert "Who says {hi}?\nA. A cat\nB. A dog\n" in user["content"][-1]["text"]
    in_video = {"use_audio_in_video": True} if media == "audio-in-video" else None
    assert sent.get("mm_processor_kwargs") == in_video


def test_a_damaged_sound_file_is_an_audio_failure(scripted, tmp_path):
    scripted.chat = lambda fields: refusal(400)
    daily_omni(tmp_path, [question()], audio=b"RIFF")
    assert evaluate(scripted, "daily-omni", tmp_path).failures == ["audio"]


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"Answer": "E"}, "its `Answer` is 'E', and not one of A, B, C, D"),
        ({"Choice": "A. Yes"}, r"it must be JSON.*\(Choice: "),
        ({"Choice": ["B. Yes", "A. No"]}, "its choice A is labelled B"),
        ({"video_id": "gone"}, "there is no file .*gone_video.mp4"),
    ],
)
def test_a_malformed_question_names_its_line(tmp_path, changes, problem):
    with pytest.raises(OmniError, match=f"qa.json, line 15: {problem}"):
        read_questions(daily_omni(tmp_path, [question(), question(**changes)]), Media.VIDEO)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ({"qa.json": "[\n{,"}, "line 2: it is not JSON"),
        ({"qa.json": "{}"}, "must be a JSON array"),
        ({"qa.json": "[]"}, "lists no samples"),
        ({"qa.json": "[]", "Videos.tar": b""}, "unpack .*Videos.tar"),
    ],
)
def test_a_malformed_download(tmp_path, files, problem):
    with pytest.raises(OmniError, match=problem):
        read_questions(write(tmp_path, files), Media.VIDEO)


def test_only_the_files_that_are_sent_are_needed(tmp_path):
    (daily_omni(tmp_path, [question()]) / "Videos/v-1/v-1_audio.wav").unlink()
    assert read_questions(tmp_path, Media.AUDIO_IN_VIDEO)[0].audio is None
    with pytest.raises(OmniError, match=r"v-1_audio\.wav"):
        read_questions(tmp_path, Media.VIDEO_AND_AUDIO)


def test_a_tiny_qwen3_omni_takes_each_kind_of_media(tiny_omni, tmp_path):
    from tests.tiny.requests import OPTIONS

    daily_omni(tmp_path, [question()], encoded(tone(1), 16_000, "mp4", "aac", video=True))
    with serving(load_pipeline(Args(omni={"model": str(tiny_omni.folder), **OPTIONS}))) as server:
        for media in Media:
            run = evaluate(server, "daily-omni", tmp_path, "--media", media, "--max-tokens", 4)
            assert run.failures[0] in (None, "parse")  # random weights need not write a letter
            assert run.results["samples"][0]["reply"]


def test_a_small_letter_counts_only_where_it_ends_the_reply():
    replies = ["The answer is b", "Answer: a.", "The answer is a dog"]
    assert [chosen_letter(reply, "ABCD") for reply in replies] == ["B", "A", None]
