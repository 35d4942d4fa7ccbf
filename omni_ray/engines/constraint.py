"""Constrained decoding: llguidance says which tokens a grammar allows next."""

import string
from collections import Counter
from collections.abc import Sequence

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from omni_ray.errors import InvalidRequest
from omni_ray.payload import Array

# A verbose error quotes the whole grammar and the reply so far.
LIMITS = LLParserLimits(verbose_errors=False)
CLOSERS = '}]",'  # in order, what brings JSON nearest to its end
FILLERS = "n1@-.:" + string.ascii_letters + string.digits + " _/+"  # for what must have a value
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
        closers, fillers = (
            [self._tokenizer.greedy_tokenize(character)[0] for character in characters]
            for characters in (CLOSERS, FILLERS)
        )
        tokens, used = list(output), Counter[int]()
        while len(tokens) < len(output) + LONGEST_ENDING:
            allowed = rest.allowed(tokens, self._tokenizer.vocab_size)
            if rest._matcher.is_accepting():
                return tokens[len(output) :]
            # A bracket that a letter may follow is inside a string, and closes nothing.
            useless = [it for it in closers[:2] if rest.accepts(tokens, [it, fillers[0]]) == 2]
            if useful := [
                it for it in closers if allowed[it] and it not in useless and not used[it]
            ]:
                token = useful[0]
            else:  # taking turns finds the way out of a pattern's loop
                possible = [it for it in fillers if allowed[it]] or [int(allowed.argmax())]
                token = min(possible, key=used.__getitem__)
            tokens.append(token)
            used[token] += 1
            if token in closers[:3]:
                used.clear()
        return []

    def _follow(self, output: Sequence[int]) -> None:
        if unseen := list(output[self._consumed :]):
            self._matcher.consume_tokens(unseen)
            self._consumed = len(output)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().splitlines()[0]
            if "NoExtension" in reason:
                reason = "nothing fits its schema"
            raise InvalidRequest(f"{self._param} cannot be enforced: {reason}", self._param)
