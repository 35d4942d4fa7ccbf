"""A thinker that says what it is told to, and strict readers of Responses and Messages."""

import json
import re
from dataclasses import replace
from functools import cache

import anthropic
from anthropic.types import Message, RawMessageStreamEvent
from anthropic.types.shared import ErrorResponse
from openai.types import responses
from pydantic import BaseModel, TypeAdapter

from omni_ray.messages import ChatOptions
from omni_ray.stages import MultimodalSpec
from tests import scripted
from tests.support import serving

SPEC = replace(scripted.SPEC, tools=True)
MULTIMODAL = replace(SPEC, multimodal=MultimodalSpec(1000, 1, 8, 1, (64, 4096), (64, 4096), 2, 8))
PROMPT_TOKENS = 7
SCHEMA = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
CALL = {"name": "look_up", "arguments": '{"number": 52}'}
HI = [{"role": "user", "content": "Hi"}]


class Teller:
    """A thinker with one token in each chunk. `options` and `media` are those of its last chat."""

    def __init__(self):
        self.tell("Hello", " there.")

    def tell(self, *texts, error=None, **last):
        self._texts, self._error = texts, error
        self._last = {"finish_reason": "tool_calls" if last.get("tool_calls") else "stop", **last}

    async def __call__(self, call):
        self.options, self.request = ChatOptions.of(call.request), call.request
        self.media = [each async for each in call.inputs]
        call.report_prompt(PROMPT_TOKENS)
        for n, text in list(enumerate(self._texts))[len(call.emitted) :]:
            yield {"offset": n, "text": text, "tokens": [1]}
        if self._error:
            raise self._error
        yield {"offset": len(self._texts), "text": "", "prompt_tokens": PROMPT_TOKENS, **self._last}

    @property
    def conversation(self):
        return self.options.conversation

    def stages(self, spec=SPEC):
        return scripted.Stages(spec=spec, thinker=self)

    def serving(self, spec=SPEC, **options):
        return serving(self.stages(spec).pipeline, **options)


def claude(server, key="unused"):
    """Anthropic's client, on the server's own connections."""
    return anthropic.Anthropic(
        base_url=server.url, api_key=key, max_retries=0, http_client=server.http
    )


def strictly(kind, value):
    """The value as an SDK's type, with no coercion and no field that the type lacks."""
    parsed = _adapter(kind).validate_json(json.dumps(value, allow_nan=False), strict=True)
    _check_no_extras(parsed)
    return parsed


_adapter = cache(TypeAdapter)


def _check_no_extras(value):
    if isinstance(value, BaseModel):
        assert not value.model_extra, type(value)
        value = list(vars(value).values())
    for item in value if isinstance(value, list) else ():
        _check_no_extras(item)


def named_events(reply):
    assert reply.headers["content-type"].startswith("text/event-stream"), reply.text
    *blocks, rest = reply.text.split("\n\n")
    pairs = [re.fullmatch("event: (.+)\ndata: (.+)", block).groups() for block in blocks]
    events = [json.loads(data) for _, data in pairs]
    assert ([name for name, _ in pairs], rest) == ([event["type"] for event in events], "")
    return events


def _response_event(event):
    """The SDK's union of all events takes a second to build, so the member is found by name."""
    words = event["type"].replace("output_text", "text").removeprefix("response.")
    name = "".join(map(str.title, re.split("[._]", words)))
    return strictly(getattr(responses, f"Response{name}Event"), event)


def response_events(reply):
    events = list(map(_response_event, named_events(reply)))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    return events


def response_of(reply):
    assert reply.status_code == 200, reply.text
    return strictly(responses.Response, reply.json())


def message_events(reply):
    return [
        strictly(ErrorResponse if event["type"] == "error" else RawMessageStreamEvent, event)
        for event in named_events(reply)
    ]


def message_of(reply):
    assert reply.status_code == 200, reply.text
    return strictly(Message, reply.json())


def refusal_of(reply):
    """The status of an error in Anthropic's shape, its type, and the field that it begins with."""
    body = strictly(ErrorResponse, reply.json())
    assert body.request_id == reply.headers["request-id"]
    return reply.status_code, body.error.type, re.match(r"[^: ]*", body.error.message)[0]
