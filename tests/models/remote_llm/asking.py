"""A pipeline whose LLM is the scripted upstream, and requests to it."""

import asyncio

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.messages import ChatOptions
from omni_ray.pipeline import Job
from tests.scripted import collect

VARIABLE, KEY = "TEST_LLM_KEY", "sk-test-4fT9/zQ2+mX7wLp0"
MESSAGES = [{"role": "user", "content": "Where is my order?"}]
PARAMETERS = {"type": "object", "properties": {"order": {"type": "string", "default": None}}}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "", "parameters": PARAMETERS}}
    for name in ("look_up", "cancel")
]


def remote_pipeline(upstream, **options):
    return load_pipeline(Args(llm=upstream.config(api_key_env=VARIABLE, **options)))


def chat(pipeline, conversation=None, **options):
    options = ChatOptions(conversation={"messages": MESSAGES, **(conversation or {})}, **options)
    return pipeline.chat(Job(), options)


def reply_of(pipeline, conversation=None, **options):
    return asyncio.run(collect(chat(pipeline, conversation, **options)))


def text_of(chunks):
    return "".join(chunk.text for chunk in chunks)


def post(server, **fields):
    return server.http.post("/v1/chat/completions", json={"messages": MESSAGES, **fields})


def failure_of(response):
    return response.status_code, response.json()["error"]["code"]
