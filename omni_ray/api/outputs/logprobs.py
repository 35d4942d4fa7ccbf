"""A token's log probability, as OpenAI's API shows it."""

from collections.abc import Sequence

from omni_ray.api.schemas.chat import ContentLogprob, TopLogprob
from omni_ray.messages import LEAST_LOGPROB, SampledLogprob, TokenLogprob


def shown_logprob(entry: TokenLogprob) -> TopLogprob:
    text, logprob = entry.token.decode(errors="replace"), max(entry.logprob, LEAST_LOGPROB)
    return TopLogprob(token=text, logprob=logprob, bytes=list(entry.token))


def content_logprobs(tokens: Sequence[SampledLogprob]) -> list[ContentLogprob]:
    """Each token of a reply, with the likeliest in its place."""
    return [
        ContentLogprob(**dict(shown_logprob(it)), top_logprobs=list(map(shown_logprob, it.top)))
        for it in tokens
    ]
