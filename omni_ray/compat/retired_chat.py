"""The released `conversation_of`, which took a chat completion's body; see `moved.toml`."""

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.completion import from_completion
from omni_ray.api.inputs.conversation import build_conversation
from omni_ray.api.schemas.chat import ChatRequest
from omni_ray.messages import Conversation, MediaInput
from omni_ray.stages import ModelSpec


async def conversation_of(
    exchange: RequestContext, asked: ChatRequest, spec: ModelSpec
) -> tuple[Conversation, list[MediaInput]]:
    return await build_conversation(exchange, from_completion(asked, exchange.service.signer), spec)
