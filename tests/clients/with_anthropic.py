from typing import Literal

import anthropic
from pydantic import BaseModel

from tests.clients.common import URL, run
from tests.snippets import run_snippet

NUMBER = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
GREEDY = {"model": "claude-sonnet-5", "max_tokens": 60, "extra_body": {"temperature": 0}}
QUESTION = {"role": "user", "content": "What is the status of order 52?"}


class Review(BaseModel):
    mood: Literal["happy", "angry"]


def call_a_tool(messages):
    options = GREEDY | {"tools": [{"name": "look_up_order", "input_schema": NUMBER}]}
    must_call = {"type": "tool", "name": "look_up_order"}
    with messages.stream(messages=[QUESTION], tool_choice=must_call, **options) as stream:
        reply = stream.get_final_message()
    (call,) = reply.content
    assert (reply.stop_reason, call.input) == ("tool_use", {"number": 52}), reply
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "It has shipped."}
    turns = [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]
    answer = messages.create(messages=[QUESTION, *turns], tool_choice={"type": "none"}, **options)
    assert answer.content[0].text, answer


def refuses_an_image(messages):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    try:
        messages.create(messages=[{"role": "user", "content": [image]}], **GREEDY)
    except anthropic.BadRequestError as error:
        return "messages[0].content[0]" in error.message
    return False


async def main():
    names = run_snippet("anthropic", URL, "responses")
    messages, message = names["client"].messages, names["message"]
    assert message.content[0].text and message.usage.input_tokens == names["size"], message
    call_a_tool(messages)
    assert messages.parse(messages=[QUESTION], output_format=Review, **GREEDY).parsed_output
    assert refuses_an_image(messages)


run(main)
