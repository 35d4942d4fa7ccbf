"""A token's log probability, as OpenAI's API shows it."""

from omni_ray.api.schemas.chat import TopLogprob
from omni_ray.messages import LEAST_LOGPROB, TokenLogprob


def shown_logprob(entry: TokenLogprob) -> TopLogprob:
    text, logprob = entry.token.decode(errors="replace"), max(entry.logprob, LEAST_LOGPROB)
    return TopLogprob(token=text, logprob=logprob, bytes=list(entry.token))
