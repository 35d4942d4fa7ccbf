"""Pairs a transcript's tokens with their bytes and their log probabilities."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise

from llguidance import LLTokenizer
from tokenizers import Tokenizer

from omni_ray.messages import TokenLogprob


class TokenSpeller:
    def __init__(self, tokenizer: Tokenizer, end_token: int) -> None:
        self._tokenizer = tokenizer
        self._end_token = end_token

    def logprobs(
        self, text: str, tokens: Sequence[int], logprobs: Sequence[float]
    ) -> list[TokenLogprob]:
        """One for each token. A token outside `text`, as in a header, has no bytes."""
        pieces = [self._bytes.decode_bytes([token]) for token in tokens]
        spelt, shown = b"".join(pieces), text.strip().encode()
        if (first := spelt.rfind(shown)) >= 0:  # it is not there if a character was left unfinished
            edges = [max(edge - first, 0) for edge in accumulate(map(len, pieces), initial=0)]
            indent = len(text.encode()) - len(text.lstrip().encode())
            edges = [edge and edge + indent for edge in edges]
            pieces = [text.encode()[start:end] for start, end in pairwise(edges)]
        return [
            TokenLogprob(token=piece, logprob=logprob)
            for piece, logprob in zip(pieces, logprobs, strict=True)
        ]

    @cached_property
    def _bytes(self) -> LLTokenizer:
        """It takes up to a second to build, so it waits for a use."""
        return LLTokenizer(self._tokenizer.to_str(), eos_token=self._end_token)
