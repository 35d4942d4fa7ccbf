"""Takes a reply over after a crash, so that nothing is said twice, and nothing is garbled.

An upstream need not be deterministic, so there are two ways, and each ends in `ReplyLost` rather
than join two different replies. A replay sends the same request again, and its reply must begin
with what was said. A continuation sends what was said as the start of the assistant's message,
which only some servers continue.
"""

from omni_ray.errors import ReplyLost
from omni_ray.models.remote_llm.request import Body

TELLING = 12  # characters; a continuation that repeats so many has begun the reply again


class ReplayFilter:
    """An incremental filter that drops the start of a reply, which must be what was said."""

    def __init__(self, said: str) -> None:
        self.unmatched = said

    def feed(self, text: str) -> str:
        size = min(len(text), len(self.unmatched))
        if text[:size] != self.unmatched[:size]:
            raise reply_lost()
        self.unmatched = self.unmatched[size:]
        return text[size:]


class ContinuationFilter:
    """An incremental filter for the text after `said`. Some servers echo that first."""

    def __init__(self, said: str) -> None:
        self._start = said.strip()
        self._skips_space = said[-1:].isspace()  # which was said, and not sent
        self._held: str | None = ""  # None once it is known whether there is an echo

    def feed(self, text: str) -> str:
        if self._held is not None:
            self._held += text
            if self._start.startswith(self._held.lstrip()):
                return ""
            return self.finish()
        if self._skips_space:
            text = text.lstrip()
            self._skips_space = not text
        return text

    def finish(self) -> str:
        """The text that was held, without any echo."""
        text, self._held = self._held or "", None
        if text.lstrip().startswith(self._start[:TELLING]):
            # After a short start, an echo cannot be told from the "1" that makes "11".
            if len(self._start) < TELLING or not text.lstrip().startswith(self._start):
                raise reply_lost()
            text = text.lstrip().removeprefix(self._start)
        return self.feed(text)


def continuation(body: Body, said: str, tokens: int) -> Body:
    """The request that continues `said`, which took so many tokens, on vLLM or llama.cpp."""
    # A token begins with its space, so a model goes astray after a trailing one.
    messages = [*body["messages"], {"role": "assistant", "content": said.rstrip()}]
    flags = {"continue_final_message": True, "add_generation_prompt": False}
    limits = ("max_tokens", "max_completion_tokens", "min_tokens")
    left = {field: max(body[field] - tokens, 1) for field in limits if field in body}
    return body | {"messages": messages} | flags | left


def reply_lost() -> ReplyLost:
    return ReplyLost("the thinker was lost in mid-reply, and the remote LLM now answers otherwise")
