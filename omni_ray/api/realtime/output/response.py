"""One response, from `response.created` to `response.done`."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from omni_ray.api.context import error_body
from omni_ray.api.inputs.conversation import new_call_id
from omni_ray.api.outputs.timeline import timeline
from omni_ray.api.realtime.conversation.items import Item, Part, Speech
from omni_ray.api.realtime.jobs import Run
from omni_ray.api.realtime.output.playhead import Playhead
from omni_ray.api.realtime.settings import Settings, shown_format
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import new_id
from omni_ray.errors import OmniError
from omni_ray.media.raw import RATES, pack
from omni_ray.media.resample import Resampler
from omni_ray.payload import Array, Payload
from omni_ray.pipeline import Span
from omni_ray.runtime.metrics import FIRST_AUDIO
from omni_ray.text.marks import WordMark


@dataclass
class Order:
    settings: Settings
    items: list[Item]  # what it answers
    began: float  # when the user's wait did
    own_input: bool = False
    inside: bool = True  # its output joins the conversation
    reading: str | None = None
    metadata: dict[str, str] | None = None
    spans: Sequence[Span] = ()  # of the turn that it answers
    owed: Sequence[Item] = ()  # the turns that VAD wanted answered
    forgotten: list[Item] = field(default_factory=list)

    @property
    def size(self) -> int:
        own = self.items if self.own_input else ()
        clips = sum(len(part.clip) for item in own for part in item.utterances)
        return self.settings.size + clips + sum(item.characters for item in own)


class Response:
    def __init__(self, order: Order, shared: SessionState, playhead: Playhead) -> None:
        self.id = new_id("resp")
        self.order = order
        self.size = order.size
        self.run: Run | None = None
        self.output: list[Item] = []
        self._shared = shared
        self._playhead = playhead
        self._form = order.settings.output.format.type
        self._resampler = Resampler(RATES[self._form])
        self._speech = Speech(speed=order.settings.output.speed)
        self._part = self._speech if order.settings.spoken else Part()
        self._last = Payload()
        self._marks_told = 0
        shared.outbox.send("response.created", response=self._shown("in_progress"))

    def take(self, chunk: Payload) -> None:
        if "audio" in chunk:
            words = chunk.option("words", tuple, ())
            self._speech.marks += [WordMark(w["word"], w["start"], w["end"]) for w in words]
            self._play(self._resampler.feed(chunk.array("audio"), chunk.need("sample_rate", int)))
            return
        self._last = chunk
        if text := chunk.need("text", str):
            self._open_message()
            self._part.text += text
            spoken = self.order.settings.spoken
            self._tell(f"output_{'audio_transcript' if spoken else 'text'}.delta", delta=text)

    def finish(self) -> None:
        self._play(self._resampler.flush())
        self._speech.whole = True
        calls = self._last.option("tool_calls", tuple, ())
        cut_short = self._last.get("finish_reason") == "length"
        if not calls:
            self._open_message()
        self._close_message(whole=not cut_short)
        for call in calls if self.order.settings.fields.parallel_tool_calls else calls[:1]:
            self._call(call["name"], call["arguments"])
        if cut_short:
            self._done("incomplete", reason="max_output_tokens")
        else:
            self._done("completed")

    def cancel(self, reason: str) -> None:
        self._break_off("cancelled", reason=reason)
        self._playhead.stop(self._speech)

    def fail(self, error: OmniError) -> None:
        self._break_off("failed", **error_body(error))

    def _break_off(self, status: str, **details: Any) -> None:
        self._close_message(whole=False)
        self._done(status, **details)
        self._speech.cut(self._speech.seconds)  # the text was ahead of the audio

    def _play(self, audio: Array) -> None:
        rate = RATES[self._form]
        for start in range(0, len(audio), rate):  # some clients refuse large messages
            self._open_message()
            if not self._speech.seconds:
                waited = self._shared.clock() - self.order.began
                self._shared.service.metrics.record(FIRST_AUDIO, waited, endpoint="realtime")
            piece = audio[start : start + rate]
            self._playhead.add(self._speech, len(piece) / rate)
            details = self._details(len(piece), rate) if self.order.settings.duplex else {}
            delta = base64.b64encode(pack(piece, self._form)).decode()
            self._tell("output_audio.delta", delta=delta, **details)

    def _details(self, samples: int, rate: int) -> dict[str, Any]:
        marks, self._marks_told = self._speech.marks[self._marks_told :], len(self._speech.marks)
        timed = [mark.shown for mark in marks]
        return {"sample_rate": rate, "duration_ms": round(1000 * samples / rate), "marks": timed}

    def _open_message(self) -> None:
        if not self.output:
            item = self._open(Item("assistant", [], status="in_progress"))
            item.parts.append(self._part)
            self._tell("content_part.added", part=self._shown_part())

    def _close_message(self, whole: bool) -> None:
        if not self.output:
            return
        if self.order.settings.spoken:
            self._tell("output_audio.done")
            self._tell("output_audio_transcript.done", transcript=self._part.text)
        else:
            self._tell("output_text.done", text=self._part.text)
        self._tell("content_part.done", part=self._shown_part())
        self._close(whole)

    def _call(self, name: str, arguments: str) -> None:
        call_id = new_call_id()
        item = self._open(
            Item("function_call", [], status="in_progress", name=name, call_id=call_id)
        )
        item.parts.append(Part(arguments))
        self._tell("function_call_arguments.delta", call_id=call_id, delta=arguments)
        self._tell("function_call_arguments.done", call_id=call_id, name=name, arguments=arguments)
        self._close(whole=True)

    def _open(self, item: Item) -> Item:
        history, order = self._shared.history, self.order
        if order.inside:
            # Right after what it answers, though more may have been said since.
            before = self.output or (() if order.own_input else order.items)
            last = next((other for other in reversed(before) if other in history.items), None)
            history.add(item, history.items.index(last) + 1 if last else None)
        self.output.append(item)
        self._tell_item("added")
        return item

    def _close(self, whole: bool) -> None:
        self.output[-1].status = "completed" if whole else "incomplete"
        self._tell_item("done")

    def _tell_item(self, step: str) -> None:
        item, place = self.output[-1], self._place()
        self._shared.outbox.send(f"response.output_item.{step}", **place, item=item.shown())
        self._shared.history.announce(item, step)

    def _tell(self, kind: str, **fields: Any) -> None:
        item = self.output[-1]
        content = {"content_index": 0} if item.role == "assistant" else {}
        fields = {**self._place(), "item_id": item.id, **content, **fields}
        self._shared.outbox.send(f"response.{kind}", **fields)

    def _place(self) -> dict[str, Any]:
        return {"response_id": self.id, "output_index": len(self.output) - 1}

    def _shown_part(self) -> dict[str, str]:
        if self.order.settings.spoken:
            return {"type": "audio", "transcript": self._part.text}
        return {"type": "text", "text": self._part.text}

    def _done(self, status: str, **details: Any) -> None:
        read = self._last.option("prompt_tokens", int, 0)
        written = self._last.option("offset", int, 0) + len(self._last.option("tokens", tuple, ()))
        spans = [*self.order.spans, *(self.run.spans if self.run else ())]
        shown = self._shown(status) | {
            "status_details": {"type": status, **details} if details else None,
            "usage": _usage(read, written),
            "timeline": timeline(spans, self.order.began, self._shared.clock()),
        }
        self._shared.outbox.send("response.done", response=shown)

    def _shown(self, status: str) -> dict[str, Any]:
        settings = self.order.settings
        audio = {"format": shown_format(settings.output.format), "voice": settings.output.voice}
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": status,
            "status_details": None,
            "conversation_id": self._shared.history.id if self.order.inside else None,
            "output": [item.shown() for item in self.output],
            "output_modalities": ["audio" if settings.spoken else "text"],
            "max_output_tokens": settings.fields.max_output_tokens or "inf",
            "audio": {"output": audio},
            "metadata": self.order.metadata,
            "usage": None,
        }


def _usage(read: int, written: int) -> dict[str, Any]:
    return {
        "total_tokens": read + written,
        "input_tokens": read,
        "output_tokens": written,
        "input_token_details": {"text_tokens": read, "audio_tokens": 0, "cached_tokens": 0},
        "output_token_details": {"text_tokens": written, "audio_tokens": 0},
    }
