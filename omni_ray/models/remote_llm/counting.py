"""Asks the upstream for a prompt's size. No route for that is standard, so it reads the usage."""

import re

from omni_ray.errors import ContextTooLong, UpstreamBadReply
from omni_ray.models.remote_llm.client import UpstreamClient
from omni_ray.models.remote_llm.events import UpstreamEvent
from omni_ray.models.remote_llm.request import Body

# How llama.cpp, OpenAI and vLLM give the size of a prompt that is too long for them.
SIZE_IN_REFUSAL = re.compile(
    r"(?:request \(|messages resulted in |request has )(\d{1,9}) (?:input )?tokens"
)


async def count_prompt(client: UpstreamClient, body: Body) -> int:
    """The `prompt_tokens` of this request, which should ask for a single token."""
    sizes: list[int] = []

    def read(event: UpstreamEvent) -> bool:
        if event.usage and event.usage.prompt_tokens:
            sizes.append(event.usage.prompt_tokens)
        return True

    try:
        await client.stream(body, read)
    except ContextTooLong as error:
        if not (size := SIZE_IN_REFUSAL.search(error.message)):
            raise
        return int(size[1])
    if not sizes:
        raise UpstreamBadReply("the remote LLM reports no usage, so its tokens cannot be counted")
    return sizes[-1]
