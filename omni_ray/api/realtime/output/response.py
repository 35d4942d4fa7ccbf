"""Turns one response's chunks into its items and events, from `response.created` to `.done`."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from omni_ray.api.context import error_body
from omni_ray.api.outputs.timeline import timeline
from omni_ray.api.realtime.conversation.items import Item, ItemPart, OutputAudioPart
from omni_ray.api.realtime.jobs import ResponseJob
from omni_ray.api.realtime.output.playhead import Playhead
from omni_ray.api.realtime.output.resume import SentAudio, resume_point
from omni_ray.api.realtime.settings import SessionSettings, format_json
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import new_id
from omni_ray.api.schemas.chat import new_call_id
from omni_ray.errors import OmniError
from omni_ray.media.raw import RATES, pack
from omni_ray.media.resample import Resampler
from omni_ray.messages import AudioChunk, ReplyChunk, WordTime
from omni_ray.payload import Array
from omni_ray.pipeline import Span
from omni_ray.runtime.metrics import FIRST_AUDIO
from omni_ray.text.marks import WordMark


@dataclass
class ResponseRequest:
    settings: SessionSettings
    items: list[Item]  # what it answers
    started_at: float  # when the user began to wait
    own_input: bool = False  # `items` came with the request, and are not the conversation
    out_of_band: bool = False  # its output does not join the conversation
    text_to_read: str | None = None
    metadata: dict[str, str] | None = None
    spans: Sequence[Span] = ()  # of the turn that it answers
    turns: Sequence[Item] = ()  # that VAD wanted answered
    to_evict: list[Item] = field(default_factory=list)
    resumes_at: float | None = None  # in its job's audio, if it goes on with an interrupted answer

    @property
    def lane(self) -> str:
        """Responses in one lane run one at a time, so that speech never interleaves."""
        if self.settings.spoken:
            return "speech"
        return "aside" if self.out_of_band else "reply"

    @property
    def size(self) -> int:
        own = self.items if self.own_input else ()
        clips = sum(len(part.clip) for item in own for part in item.audio_parts)
        return self.settings.size + clips + sum(item.characters for item in own)


class Response:
    def __init__(self, request: ResponseRequest, state: SessionState, playhead: Playhead) -> None:
        self.id = new_id("resp")
        self.request = request
        self.size = request.size
        self.job: ResponseJob | None = None
        self.output: list[Item] = []
        self._state = state
        self._settings = request.settings
        self._playhead = playhead
        self._format = self._settings.output.format.type
        self._rate = state.output_buffer.rate if state.output_buffer else RATES[self._format]
        self._resampler = Resampler(self._rate)
        self.audio = OutputAudioPart(speed=self._settings.output.speed)
        self._part = self.audio if self._settings.spoken else ItemPart()
        self._last_text = ReplyChunk(offset=0, text="")
        self._marks_sent = 0
        self._sent = SentAudio()
        state.outbox.send("response.created", response=self._to_json("in_progress"))

    def add(self, chunk: ReplyChunk | AudioChunk) -> None:
        if isinstance(chunk, AudioChunk):
            skipped, words = self.request.resumes_at or 0, chunk.words or ()
            self.audio.marks += [
                WordMark(w.word, w.start - skipped, w.end - skipped) for w in words
            ]
            if not (self.request.out_of_band or self._settings.duplex):
                self._sent.add(chunk)
            self._send_audio(self._resampler.feed(chunk.audio, chunk.sample_rate))
            return
        self._last_text = chunk
        if chunk.text:
            self._open_message()
            self._part.text += chunk.text
            kind = "output_audio_transcript" if self._settings.spoken else "output_text"
            self._send(f"{kind}.delta", delta=chunk.text)

    def finish(self) -> None:
        self._send_audio(self._resampler.flush())
        self.audio.complete = True
        calls = self._last_text.tool_calls or ()
        cut_short = self._last_text.finish_reason == "length"
        if not calls:
            self._open_message()
        self._close_message(complete=not cut_short)
        for call in calls if self._settings.fields.parallel_tool_calls else calls[:1]:
            self._send_call(call.name, call.arguments)
        if cut_short:
            self._send_done("incomplete", reason="max_output_tokens")
        else:
            self._send_done("completed")

    def cancel(self, reason: str) -> None:
        self._abort("cancelled", reason=reason)
        self._playhead.stop(self.audio)

    def fail(self, error: OmniError) -> None:
        self._abort("failed", **error_body(error))

    def resumed(self) -> "Response | None":
        """A new response that says what was not heard of this one, if there is any such thing."""
        job, part, state = self.job, self.audio, self._state
        text, start = part.text[len(part.current_text) :].lstrip(), resume_point(part)
        skipped = self.request.resumes_at or 0
        unheard = (mark for mark in part.marks if mark.start >= start)
        words = [
            WordTime(word=m.word, start=m.start + skipped, end=m.end + skipped) for m in unheard
        ]
        audio = self._sent.since(start, words)
        if not job or audio is None or (part.complete and not text):
            return None
        # A response that ended has reported its tool calls and its usage.
        last = ReplyChunk(offset=0, text="") if part.complete else self._last_text
        job.chunks[:0] = [replace(last, text=text), *audio]
        items, now = state.history.in_context, state.clock()
        request = ResponseRequest(self._settings, items, now, resumes_at=skipped + start)
        response = Response(request, state, self._playhead)
        response.job = job
        return response

    def _abort(self, status: str, **details: Any) -> None:
        self._close_message(complete=False)
        self._send_done(status, **details)
        self.audio.cut(self.audio.seconds)  # the text was ahead of the audio

    def _send_audio(self, audio: Array) -> None:
        rate = self._rate
        for start in range(0, len(audio), rate):  # some clients refuse large messages
            self._open_message()
            if not self.audio.seconds and self.request.resumes_at is None:
                waited = self._state.clock() - self.request.started_at
                self._state.service.metrics.record(FIRST_AUDIO, waited, endpoint="realtime")
            piece = audio[start : start + rate]
            self._state.cleaner.on_playback(piece, rate, starts_at=self._play(piece))

    def _play(self, audio: Array) -> float:
        """Queue audio in the server's buffer, or else the client's. Return when it will begin."""
        if buffer := self._state.output_buffer:
            return buffer.put(self.audio, audio, self.id, self.output[0].id)
        extra = self._duplex_fields(len(audio), self._rate) if self._settings.duplex else {}
        delta = base64.b64encode(pack(audio, self._format)).decode()
        self._send("output_audio.delta", delta=delta, **extra)
        return self._playhead.add(self.audio, len(audio) / self._rate)

    def _duplex_fields(self, samples: int, rate: int) -> dict[str, Any]:
        marks = [mark.shown for mark in self.audio.marks[self._marks_sent :]]
        self._marks_sent += len(marks)
        return {"sample_rate": rate, "duration_ms": round(1000 * samples / rate), "marks": marks}

    def _open_message(self) -> None:
        if not self.output:
            self._open_item(Item("assistant", []), self._part)
            self._send("content_part.added", part=self._part_json())

    def _close_message(self, complete: bool) -> None:
        if not self.output:
            return
        if self._settings.spoken:
            self._send("output_audio.done")
            self._send("output_audio_transcript.done", transcript=self._part.text)
        else:
            self._send("output_text.done", text=self._part.text)
        self._send("content_part.done", part=self._part_json())
        self._close_item(complete)

    def _send_call(self, name: str, arguments: str) -> None:
        call_id = new_call_id()
        self._open_item(Item("function_call", [], name=name, call_id=call_id), ItemPart(arguments))
        self._send("function_call_arguments.delta", call_id=call_id, delta=arguments)
        self._send("function_call_arguments.done", call_id=call_id, name=name, arguments=arguments)
        self._close_item(complete=True)

    def _open_item(self, item: Item, part: ItemPart) -> None:
        """Announce an output item while it is empty, and then give it its part."""
        history, request = self._state.history, self.request
        item.status = "in_progress"
        if not request.out_of_band:
            # Right after what it answers, though more may have been said since.
            before = self.output or (() if request.own_input else request.items)
            last = next((other for other in reversed(before) if other in history.items), None)
            history.add(item, history.items.index(last) + 1 if last else None)
        self.output.append(item)
        self._send_item("added")
        item.parts.append(part)

    def _close_item(self, complete: bool) -> None:
        self.output[-1].status = "completed" if complete else "incomplete"
        self._send_item("done")

    def _send_item(self, step: str) -> None:
        item = self.output[-1]
        self._state.outbox.send(f"response.output_item.{step}", **self._ids(), item=item.to_json())
        self._state.history.announce(item, step)

    def _send(self, kind: str, **fields: Any) -> None:
        item = self.output[-1]
        index = {"content_index": 0} if item.role == "assistant" else {}
        fields = {**self._ids(), "item_id": item.id, **index, **fields}
        self._state.outbox.send(f"response.{kind}", **fields)

    def _ids(self) -> dict[str, Any]:
        return {"response_id": self.id, "output_index": len(self.output) - 1}

    def _part_json(self) -> dict[str, str]:
        if self._settings.spoken:
            return {"type": "audio", "transcript": self._part.text}
        return {"type": "text", "text": self._part.text}

    def _send_done(self, status: str, **details: Any) -> None:
        last = self._last_text
        spans = [*self.request.spans, *(self.job.spans if self.job else ())]
        response = self._to_json(status) | {
            "status_details": {"type": status, **details} if details else None,
            "usage": _usage(last.prompt_tokens, last.output_tokens + len(last.tokens)),
            "timeline": timeline(spans, self.request.started_at, self._state.clock()),
        }
        self._state.outbox.send("response.done", response=response)
        if self._state.output_buffer:
            self._state.output_buffer.finish(self.audio)

    def _to_json(self, status: str) -> dict[str, Any]:
        settings = self._settings
        max_tokens = (
            settings.fields.max_output_tokens if self.request.text_to_read is None else None
        )
        audio = {"format": format_json(settings.output.format), "voice": settings.output.voice}
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": status,
            "status_details": None,
            "conversation_id": None if self.request.out_of_band else self._state.history.id,
            "output": [item.to_json() for item in self.output],
            "output_modalities": ["audio" if settings.spoken else "text"],
            "max_output_tokens": max_tokens or "inf",
            "audio": {"output": audio},
            "metadata": self.request.metadata,
            "usage": None,
        }


def _usage(prompt: int, generated: int) -> dict[str, Any]:
    return {
        "total_tokens": prompt + generated,
        "input_tokens": prompt,
        "output_tokens": generated,
        "input_token_details": {"text_tokens": prompt, "audio_tokens": 0, "cached_tokens": 0},
        "output_token_details": {"text_tokens": generated, "audio_tokens": 0},
    }
