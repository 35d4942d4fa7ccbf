import dataclasses
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.errors import BadPayload
from omni_ray.messages import (
    AudioChunk,
    AudioInput,
    ChatOptions,
    EncodedMedia,
    FramesInput,
    ReplyChunk,
    WordTime,
    media_input,
)
from omni_ray.payload import Message, Payload
from omni_ray.stages import Call

SILENCE = np.zeros(3, "f4")


class State(Message):
    frames: int


def travelled(message):
    return pickle.loads(pickle.dumps(message))


def test_a_message_travels_as_a_plain_payload_and_is_typed_again():
    words = [WordTime(word="hi", start=0, end=np.float32(0.5))]
    sent = AudioChunk(offset=np.int64(2), audio=SILENCE, sample_rate=8000, words=words)
    wire = travelled(sent)
    assert type(wire) is Payload and type(wire["words"][0]) is Payload
    assert set(wire) == {"offset", "audio", "sample_rate", "words"}
    chunk = AudioChunk.of(wire)
    assert (chunk.offset, chunk.ends, chunk.consumed) == (2, False, None)
    assert (chunk.words[0].word, chunk.words[0].start, chunk.words[0].end) == ("hi", 0.0, 0.5)


def test_it_is_a_frozen_dataclass_that_prints_no_values():
    chunk = ReplyChunk(offset=0, text="secret")
    assert dataclasses.replace(chunk, text="other")["text"] == "other"
    with pytest.raises(dataclasses.FrozenInstanceError):
        chunk.text = ""
    assert "secret" not in repr(chunk)


def test_fields_that_it_does_not_declare_stay_as_keys():
    assert ReplyChunk.of({"offset": 0, "text": "", "mood": "calm"})["mood"] == "calm"
    assert ReplyChunk.of({"text": "", "bulk": {"rows": 1}}).bulk == {"rows": 1}


@pytest.mark.parametrize(
    ("kind", "fields", "problem"),
    [
        (ReplyChunk, {}, "lacks the field 'text'"),
        (ReplyChunk, {"text": 1}, "'text' must be str, not int"),
        (ReplyChunk, {"text": "", "offset": True}, "'offset' must be int, not bool"),
        (ReplyChunk, {"text": "", "tokens": ["a"]}, "'tokens' must be int, not str"),
        (ReplyChunk, {"text": "", "tool_calls": [{}]}, "lacks the field 'name'"),
        (EncodedMedia, {"offset": 0}, "lacks the field 'bulk'"),
        (FramesInput, {"kind": "image", "frames": [1]}, "'frames' must be ndarray, not tuple"),
    ],
)
def test_a_missing_or_wrong_field_is_named(kind, fields, problem):
    with pytest.raises(BadPayload, match=problem):
        kind.of(fields)


def test_a_misspelt_field_is_refused():
    with pytest.raises(TypeError, match="ReplyChunk has no field txet"):
        ReplyChunk(txet="")


def test_mypy_catches_a_misspelt_field():
    program = """
from omni_ray.messages import ChatOptions, ReplyChunk
chunk = ReplyChunk(text="", tokns=())
chunk.finish_raeson
ChatOptions(conversation={"messages": [{"role": "user", "contnet": ""}]})
"""
    command = [sys.executable, "-m", "mypy", "--config-file=", "--cache-dir=/dev/null"]
    command += ["--follow-imports=silent", "--no-site-packages", "-c", program]
    report = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert all(f'"{name}"' in report.stdout for name in ("tokns", "finish_raeson", "contnet"))


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(st.text(), values)
def test_a_conversation_keeps_its_nulls_and_lists(text, schema):
    conversation = {"messages": [{"role": "user", "content": text}], "tools": [{"it": schema}]}
    wire = travelled(ChatOptions(conversation=conversation))
    assert ChatOptions.of(wire).conversation == json.loads(wire["conversation"]) == conversation


def test_media_are_told_apart_by_their_kind():
    assert isinstance(media_input({"audio": SILENCE, "sample_rate": 8000}), AudioInput)
    assert isinstance(media_input({"kind": "video", "frames": SILENCE}), FramesInput)


def test_a_call_gives_back_the_resume_state():
    chunks = [
        ReplyChunk(offset=n, text="", resume=State(frames=n) if n else None) for n in range(3)
    ]
    call = Call(Payload(), None, travelled(chunks))
    assert (call.last_offset, call.resume_state(State).frames) == (2, 2)
    assert [state.frames for state in call.resume_states(State)] == [1, 2]
    first = Call(Payload(), None)
    assert (first.last_offset, first.resume_state(State)) == (-1, None)
