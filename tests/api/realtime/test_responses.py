"""Items, responses, function calls, reading aloud, and a conversation's bounds."""

import json

import pytest

from omni_ray.api.realtime.jobs import ReadAloudRequest, TranscribeRequest
from omni_ray.errors import ContextTooLong
from omni_ray.media.raw import pack
from tests.api.realtime.ledger import b64, message
from tests.api.realtime.machine import Machine, ending, speech
from tests.support import tone

READ = "Read the user's message aloud exactly as written."
TOOLS = [{"type": "function", "name": "weather"}]


@pytest.fixture
def machine():
    return Machine()


def test_items_go_where_the_client_says(machine):
    machine.write("B", id="b")
    machine.write("D", "assistant", id="d")
    machine.send("conversation.item.create", item=message("A", id="a"), previous_item_id="root")
    machine.send("conversation.item.create", item=message("C", id="c"), previous_item_id="b")
    assert machine.order == list("abcd")
    machine.send("conversation.item.delete", item_id="b")
    machine.respond()
    assert machine.prompt == [("user", "A\nC"), ("assistant", "D")]
    assert machine.retrieved("d")["content"] == [{"type": "output_text", "text": "D"}]


def test_an_audio_item_is_transcribed_unless_it_has_a_transcript(machine):
    audio = {"type": "input_audio", "audio": b64(pack(tone(1, 24_000)))}
    content = [{"type": "input_text", "text": "A"}, audio, audio | {"transcript": "C"}]
    machine.send("conversation.item.create", item=message("") | {"content": content})
    machine.respond()
    assert len(machine.jobs(TranscribeRequest)) == 1
    assert machine.transcribe("B")[1]["content_index"] == 1
    assert machine.prompt == [("user", "A\nB\nC")]


def create(**fields):
    return {"type": "conversation.item.create", "item": message("Hi") | fields}


@pytest.mark.parametrize(
    ("event", "code", "param"),
    [
        (b"{", "invalid_json", None),
        (b"\xff\xfe", "invalid_json", None),
        (b'{"type": "\\ud800"}', "invalid_json", None),
        (b"[]", "invalid_event", None),
        (b"[" * 100, "invalid_request", None),
        ({"type": ["session.update"]}, "invalid_event", "type"),
        ({"type": "session.update"}, "invalid_request", "session"),
        ({"type": "input_audio_buffer.append", "audio": "é"}, "invalid_request", "audio"),
        ({"type": "input_audio_buffer.append", "audio": 7}, "invalid_request", "audio"),
        (create(id="first"), "item_create_duplicate_item_id", "item.id"),
        (create(role=None), "invalid_request", "item.role"),
        (create(content=[{"type": "input_image"}]), "invalid_request", "item.content[0].type"),
        (create(content=[{"type": "input_audio"}]), "invalid_request", "item.content[0].audio"),
        (create(type="function_call_output", call_id="x"), "invalid_request", "item.call_id"),
        (
            create() | {"previous_item_id": "x"},
            "item_create_invalid_previous_item_id",
            "previous_item_id",
        ),
        (
            {"type": "conversation.item.retrieve", "item_id": "x"},
            "item_retrieve_invalid_item_id",
            "item_id",
        ),
        (
            {"type": "response.create", "response": {"input": [{"type": "item_reference"}]}},
            "item_not_found",
            "response.input[0].id",
        ),
        (
            {"type": "response.create", "response": {"audio": {"output": {"voice": "nobody"}}}},
            "invalid_request",
            "response.audio.output.voice",
        ),
    ],
)
def test_a_bad_event_gets_one_error_and_changes_nothing(machine, event, code, param):
    machine.write("Hello", id="first")
    is_json = isinstance(event, dict)
    (answer,) = machine.raw(json.dumps(event | {"event_id": "mine"}).encode() if is_json else event)
    error = answer["error"]
    assert (error["code"], error["param"]) == (code, param)
    assert error["event_id"] == ("mine" if is_json else None)
    machine.respond()
    assert machine.prompt == [("user", "Hello")]


def test_a_response_has_its_own_settings_and_the_session_keeps_its(machine):
    machine.respond(output_modalities=["text"], max_output_tokens=7, metadata={"k": "v"})
    assert machine.last.created["metadata"] == {"k": "v"}
    assert machine.reply_job.request.options.max_tokens == 7
    assert machine.respond()[0]["error"]["code"] == "conversation_already_has_active_response"
    machine.deliver(machine.reply_job, {"text": "Cut"}, ending("length"), end=True)
    assert machine.last.ending == ("incomplete", "max_output_tokens")
    assert machine.last.done["output"][0]["content"] == [{"type": "output_text", "text": "Cut"}]
    assert machine.update() == machine.events[0]["session"]


def test_a_response_outside_the_conversation_leaves_no_trace(machine):
    machine.write("Old")
    machine.write("New", id="new")
    given = [{"type": "item_reference", "id": "new"}, message("Topic?")]
    machine.respond(conversation="none", input=given)
    assert machine.prompt == [("user", "New\nTopic?")]
    assert machine.answer("News").done["conversation_id"] is None
    machine.respond()
    assert machine.prompt == [("user", "Old\nNew")]


def test_a_function_is_called_and_its_output_is_answered(machine):
    machine.update(tools=TOOLS)
    machine.turn("Is it raining?")
    call = {"name": "weather", "arguments": '{"city": "Oslo"}'}
    events = machine.deliver(machine.reply_job, ending("tool_calls", tool_calls=[call]), end=True)
    assert (events[0]["item"]["arguments"], events[0]["item"]["status"]) == ("", "in_progress")
    assert call.items() <= machine.of("arguments.done")[0].items()
    (item,) = machine.last.done["output"]
    output = {"type": "function_call_output", "call_id": item["call_id"], "output": "No."}
    machine.send("conversation.item.create", item=output)
    machine.respond()
    conversation = machine.reply_job.request.options.conversation
    called, answered = conversation["messages"][-2:]
    assert called["tool_calls"][0]["function"]["arguments"] == {"city": "Oslo"}
    assert answered == {"role": "tool", "content": "No.", "tool_call_id": item["call_id"]}
    assert conversation["tools"][0]["function"]["name"] == "weather"


def test_the_text_to_read_may_be_in_the_instructions_or_the_conversation(machine):
    machine.respond(instructions="Say exactly the following:\nGood day.\nBye.", input=[])
    assert machine.jobs(ReadAloudRequest)[0].request.text == "Good day.\nBye."
    machine = Machine(settings={"instructions": "Be kind."})
    machine.respond(instructions="Be kind.\nSay exactly: Welcome.")
    assert machine.jobs(ReadAloudRequest)[0].request.text == "Welcome."
    for session in ({"instructions": READ}, {"model": "tts-1"}):
        machine = Machine(settings=session)
        machine.write("Old.")
        machine.write("New.")
        machine.respond()
        assert machine.jobs(ReadAloudRequest)[0].request.text == "New."


@pytest.mark.parametrize("conversation", ["auto", "none"])
def test_texts_sent_without_waiting_are_read_in_order(machine, conversation):
    for text in ("One.", "Two.", "Three."):
        machine.respond(conversation=conversation, instructions=READ, input=[message(text)])
    machine.send("response.cancel", response_id=list(machine.replies)[1])
    for text in ("One.", "Three."):
        (job,) = machine.session.jobs
        assert job.request.text == text
        machine.deliver(job, {"text": text}, speech(text), end=True)
    assert [reply.text for reply in machine.replies.values()] == ["One.", "", "Three."]
    assert not machine.errors


def test_a_response_that_waits_does_not_see_what_was_deleted(machine):
    machine.respond(conversation="none", instructions=READ, input=[message("First.")])
    machine.write("Kept.")
    machine.write("Secret.", id="s")
    machine.respond()
    machine.send("conversation.item.delete", item_id="s")
    machine.deliver(machine.jobs(ReadAloudRequest)[0], end=True)
    assert machine.prompt == [("user", "Kept.")]


def test_the_limits_on_audio_are_for_a_whole_input():
    machine = Machine(media_parts=2)
    item = message("") | {"content": [{"type": "input_audio", "audio": "AAAAAAAA"}]}
    assert machine.respond(input=[item] * 3)[0]["error"]["param"] == "response.input"
    assert machine.session.jobs == []


def test_a_message_that_cannot_fit_is_evicted_alone(machine):
    machine.write("I am Bob.")
    machine.write("word " * 9000)
    machine.respond()
    while machine.session.jobs:
        machine.deliver(machine.reply_job, error=ContextTooLong("long"))
    machine.write("Who am I?")
    machine.respond()
    assert machine.prompt == [("user", "I am Bob.\nWho am I?")]


def long_conversation(machine):
    machine.write("Rules.", "system")
    for number in range(8):
        machine.write(f"Q{number}")
        machine.write(f"A{number}", "assistant")
    machine.write("Q8")
    machine.respond()


def test_old_turns_are_evicted_when_the_context_is_full(machine):
    long_conversation(machine)
    assert machine.deliver(machine.reply_job, error=ContextTooLong("long")) == []
    assert [content for _, content in machine.prompt] == ["Q5", "A5", "Q6", "A6", "Q7", "A7", "Q8"]
    assert "Rules." in machine.reply_job.request.options.conversation["messages"][0]["content"]
    machine.answer("A8")
    machine.respond()
    assert machine.prompt[0] == ("user", "Q5")


@pytest.mark.parametrize("truncation", ["auto", "disabled"])
def test_what_cannot_fit_fails_and_evicts_nothing(machine, truncation):
    machine.update(truncation=truncation)
    long_conversation(machine)
    while machine.session.jobs:
        last_try = machine.reply_job.request.options
        machine.deliver(machine.reply_job, error=ContextTooLong("long"))
    assert not last_try.leave_room
    assert machine.last.done["status_details"]["error"]["code"] == "context_length_exceeded"
    machine.respond()
    assert len(machine.prompt) == 17


@pytest.mark.parametrize(("counted", "usage"), [(None, 7), (0, 0), (40, 40)])
def test_usage_follows_a_thinker_that_counts_its_own_tokens(counted, usage):
    machine = Machine()
    machine.write("Hi")
    machine.respond()
    *_, done = machine.deliver(machine.reply_job, ending(completion_tokens=counted), end=True)
    assert done["response"]["usage"]["output_tokens"] == usage


@pytest.mark.parametrize("parallel", [True, False])
def test_strict_and_parallel_tool_calls_reach_the_thinker(parallel):
    machine = Machine()
    session = machine.update(tools=[{"type": "function", "name": "f", "strict": True}])
    assert session["tools"][0]["strict"] is True
    machine.respond(parallel_tool_calls=parallel)
    conversation = machine.reply_job.request.options.conversation
    assert conversation["tools"][0]["function"]["strict"] is True
    assert conversation["single_call"] is not parallel
