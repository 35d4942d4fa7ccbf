"""Constrained decoding: llguidance says which tokens a grammar allows next."""

from collections.abc import Sequence

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from omni_ray.errors import InvalidRequest
from omni_ray.payload import Array

# A verbose error quotes the whole grammar and the reply so far.
LIMITS = LLParserLimits(verbose_errors=False)
# In order, what brings JSON nearest to its end: closers, then the shortest values.
ENDINGS = '}]",@n1'
LONGEST_ENDING = 4096  # tokens


class Constraint:
    """Follows one reply through a grammar, in llguidance's dialect of Lark.

    Each method takes the whole `output` so far, which only grows. So a step can be repeated, and a
    reply can be resumed. `param` is the request's field that the grammar was made from.
    """

    def __init__(self, grammar: str, tokenizer: LLTokenizer, param: str) -> None:
        self.grammar, self._tokenizer, self._param = grammar, tokenizer, param
        self._matcher = LLMatcher(tokenizer, grammar, log_level=0, limits=LIMITS)
        self._consumed = 0
        self._check()

    def allowed(self, output: Sequence[int], vocabulary: int) -> Array:
        """A boolean for each token. Where the grammar ends, only the stop tokens are allowed."""
        self._follow(output)
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        return np.unpackbits(bits, count=vocabulary, bitorder="little").view(bool)

    def accepts(self, output: Sequence[int], tokens: Sequence[int]) -> int:
        """How many of these tokens may follow."""
        self._follow(output)
        return self._matcher.validate_tokens(list(tokens))

    def json_ending(self, output: Sequence[int]) -> list[int]:
        """Tokens that make JSON valid after it was cut short, or none if none are found.

        It does not use the matcher of the engine, which may not have finished with that.
        """
        rest = Constraint(self.grammar, self._tokenizer, self._param)
        endings = [self._tokenizer.greedy_tokenize(character)[0] for character in ENDINGS]
        closers, letter = endings[:2], endings[ENDINGS.index("n")]
        tokens = list(output)
        while len(tokens) < len(output) + LONGEST_ENDING:
            allowed = rest.allowed(tokens, self._tokenizer.vocab_size)
            if rest._matcher.is_accepting():
                return tokens[len(output) :]
            # A bracket that a letter may follow is inside a string, and closes nothing.
            useless = [it for it in closers if rest.accepts(tokens, [it, letter]) == 2]
            useful = (it for it in endings if allowed[it] and it not in useless)
            tokens.append(next(useful, int(allowed.argmax())))
        return []

    def _follow(self, output: Sequence[int]) -> None:
        if unseen := list(output[self._consumed :]):
            self._matcher.consume_tokens(unseen)
            self._consumed = len(output)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().splitlines()[0]
            raise InvalidRequest(f"{self._param} cannot be enforced: {reason}", self._param)
