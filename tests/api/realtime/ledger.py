"""Checks every server event: against the SDK's types, and against the events before it."""

import base64
from dataclasses import dataclass, field

from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

SDK = TypeAdapter(RealtimeServerEvent)


@dataclass
class Reply:
    created: dict
    done: dict | None = None
    audio: bytes = b""
    text: str = ""
    open_items: set = field(default_factory=set)

    @property
    def id(self):
        return self.created["id"]

    @property
    def item_id(self):
        return self.done["output"][0]["id"]

    @property
    def ending(self):
        return self.done["status"], (self.done["status_details"] or {}).get("reason")


class Ledger:
    def __init__(self):
        self.events = []
        self.replies = {}
        self.order = []  # item ids, as a client that follows `previous_item_id` has them
        self._ids = set()
        self._speaking = None

    def add(self, event):
        SDK.validate_python(event, strict=True)
        assert event["event_id"] not in self._ids
        self._ids.add(event["event_id"])
        self.events.append(event)
        kind = event["type"]
        if kind == "response.created":
            assert event["response"]["id"] not in self.replies
            self.replies[event["response"]["id"]] = Reply(event["response"])
        elif kind.startswith("response."):
            self._of_response(event, kind.removeprefix("response."))
        elif kind == "input_audio_buffer.speech_started":
            assert not self._speaking
            self._speaking = event
        elif kind == "input_audio_buffer.speech_stopped":
            assert event["item_id"] == self._speaking["item_id"]
            assert event["audio_end_ms"] >= self._speaking["audio_start_ms"]
            self._speaking = None
        elif kind == "conversation.item.added":
            previous = event["previous_item_id"]
            self.order.insert(
                self.order.index(previous) + 1 if previous else 0, event["item"]["id"]
            )
        elif kind == "conversation.item.deleted":
            self.order.remove(event["item_id"])
        return event

    def _of_response(self, event, kind):
        reply = self.replies[event.get("response_id") or event["response"]["id"]]
        assert not reply.done, f"{kind} came after the response's end"
        if kind == "done":
            assert not reply.open_items
            reply.done = event["response"]
        elif kind == "output_item.added":
            reply.open_items.add(event["item"]["id"])
        elif kind == "output_item.done":
            reply.open_items.remove(event["item"]["id"])
        else:
            assert event["item_id"] in reply.open_items
        if kind == "output_audio.delta":
            audio = base64.b64decode(event["delta"])
            is_pcm = reply.created["audio"]["output"]["format"]["type"] == "audio/pcm"
            assert audio and not (is_pcm and len(audio) % 2)
            reply.audio += audio
        elif kind in ("output_audio_transcript.delta", "output_text.delta"):
            reply.text += event["delta"]
        elif kind in ("output_audio_transcript.done", "output_text.done"):
            assert event.get("text", event.get("transcript")) == reply.text

    def of(self, ending):
        return [event for event in self.events if event["type"].endswith(ending)]

    @property
    def types(self):
        return [event["type"] for event in self.events]

    @property
    def errors(self):
        return [event["error"] for event in self.of("error")]

    @property
    def last(self):
        return list(self.replies.values())[-1]


def message(text, role="user", **more):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "role": role, "content": [{"type": kind, "text": text}], **more}


def audio_input(**fields):
    return {"audio": {"input": fields}}


def b64(data):
    return base64.b64encode(data).decode()
