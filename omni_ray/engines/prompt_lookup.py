"""Prompt-lookup decoding: drafts the tokens that followed the latest few when they came before."""

from collections.abc import Sequence

# Tokens that must match. After fewer, too few drafts are right to pay for the rest.
SHORTEST_MATCH, LONGEST_MATCH = 3, 8
# Tokens in a decode step. Up to so many, a CPU mostly waits for the weights, so drafts cost little.
DRAFTED_STEP = 8


class PromptLookup:
    """Searches one request's own prompt and output, so that no request learns of another."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self._prompt_size = len(prompt)
        self._text = _as_text(prompt)  # a character for each token, which `str.rfind` can search

    def draft(self, output: Sequence[int], most: int) -> list[int]:
        """Up to `most` tokens, and more after a longer match. `output` only grows between calls."""
        self._text += _as_text(output[len(self._text) - self._prompt_size :])
        text, drafted = self._text, ""
        for size in range(SHORTEST_MATCH, LONGEST_MATCH + 1):
            if (found := text.rfind(text[-size:], 0, -1)) < 0:
                break
            drafted = text[found + size :][:size]
        return list(map(ord, drafted[: max(most, 0)]))


def _as_text(tokens: Sequence[int]) -> str:
    return "".join(map(chr, tokens))
