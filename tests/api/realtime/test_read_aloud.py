"""Which responses read their text aloud, and which answer it."""

import pytest

from omni_ray.api.realtime.jobs import ReadAloudRequest, ReplyRequest
from tests.api.realtime.ledger import message
from tests.api.realtime.machine import Machine

QUESTION = "What is *2+2*?"
ORDERS = [
    "You are a text-to-speech engine. Keep to the text.",
    "You are a text-to-speech renderer.\nKeep to the text.",
    "Read the user's message aloud exactly as written, word for word, in the language it is "
    "written in.",
    "Read the user’s message aloud exactly as written.",
    "Read the supplied text aloud faithfully in its original language.",
    "Read the user text aloud verbatim. Say it exactly like a pirate would.",
    "Read the text aloud",
    "\n  please READ the  text aloud:\r\n",
    "Repeat the message verbatim!",
]
STYLES_AND_RULES = [
    "Say it exactly like a pirate would.",
    "Say it exactly as Shakespeare might.",
    "Say it exactly.",
    "Say it out loud, with feeling.",
    "Say this aloud in a whisper.",
    "Speak the words exactly like a robot.",
    "Speak out loud.",
    "Speak exactly.",
    "Read it aloud like a bedtime story.",
    "Repeat it word for word in French.",
    "Say exactly the words a doctor would use.",
    "Say exactly what you think of the message.",
    "Say this exactly when greeting: Welcome.",
    "Say it exactly like this: slowly, with a smile.",
    "Read the text aloud only on request.",
    "Repeat the message verbatim, then answer it.",
    "Repeat order numbers verbatim.",
    "Do not read the text aloud.",
    "Your answers will be read aloud by a text-to-speech engine.",
    "You are a text-to-speech engine that has come to life.",
    "You are a text-to-speech engine, but chatty.",
    "You are a TTS service support agent. Help customers.",
]


def outcome(machine):
    """The texts that are read, or the questions that are answered."""
    read = [job.request.text for job in machine.jobs(ReadAloudRequest)]
    assert not (read and machine.jobs(ReplyRequest))
    return ("read", *read) if read else ("answered", *(text for _, text in machine.prompt))


def outcomes(**fields):
    """With the fields on the session, on a response, and on a response with its own input."""
    in_session, in_response, with_input = Machine(settings=fields), Machine(), Machine()
    for machine, response in ((in_session, {}), (in_response, fields)):
        machine.write(QUESTION)
        machine.respond(**response)
    with_input.respond(input=[message(QUESTION)], **fields)
    return {outcome(machine) for machine in (in_session, in_response, with_input)}


@pytest.mark.parametrize("instructions", ORDERS)
def test_a_known_order_reads_unless_read_aloud_is_false(instructions):
    assert outcomes(instructions=instructions) == {("read", QUESTION)}
    assert outcomes(instructions=instructions, read_aloud=False) == {("answered", QUESTION)}


@pytest.mark.parametrize("instructions", STYLES_AND_RULES)
def test_a_style_or_a_rule_never_reads_unless_read_aloud_is_true(instructions):
    assert outcomes(instructions=instructions) == {("answered", QUESTION)}
    assert outcomes(instructions=instructions, read_aloud=True) == {("read", QUESTION)}


def test_a_later_sentence_is_an_order_only_for_a_responses_own_input():
    machine = Machine(settings={"instructions": "Be warm. Read the text aloud."})
    machine.write(QUESTION)
    machine.respond()
    assert outcome(machine) == ("answered", QUESTION)
    machine.send("response.cancel")
    machine.respond(input=[message("Hello.")])
    assert outcome(machine) == ("read", "Hello.")


@pytest.mark.parametrize(
    ("session", "response", "expected"),
    [(True, False, "answered"), (False, True, "read"), (True, None, "read")],
)
def test_a_response_overrides_its_session(session, response, expected):
    machine = Machine()
    assert machine.update(read_aloud=session)["read_aloud"] is session
    machine.respond(input=[message(QUESTION)], read_aloud=response)
    assert outcome(machine) == (expected, QUESTION)
    assert machine.update(read_aloud=None)["read_aloud"] is None


def test_false_also_turns_off_dictation():
    machine = Machine()
    machine.write(QUESTION)
    machine.respond(instructions="Say exactly: Welcome.", read_aloud=False)
    assert outcome(machine) == ("answered", QUESTION)


def test_true_reads_an_assistants_text_too():
    machine = Machine()
    machine.respond(input=[message("Welcome.", "assistant")], read_aloud=True)
    assert outcome(machine) == ("read", "Welcome.")


def test_a_session_that_reads_aloud_does_not_answer_speech():
    machine = Machine(settings={"read_aloud": True})
    machine.turn("Hello.")
    assert not machine.replies


@pytest.mark.parametrize(
    "response",
    [
        {"read_aloud": True},
        {"read_aloud": True, "input": []},
        {"read_aloud": True, "input": [message("Be kind.", "system")]},
        {"read_aloud": True, "input": [message("Hi")], "output_modalities": ["text"]},
        {"read_aloud": False, "input": [message("Hi")], "model": "tts-1"},
        {"read_aloud": "loudly", "input": [message("Hi")]},
    ],
)
def test_what_cannot_be_done_is_refused(response):
    machine = Machine()
    (event,) = machine.respond(**response)
    assert event["error"]["param"] == "response.read_aloud"
    assert not machine.replies
