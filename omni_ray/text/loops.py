"""Cuts repetition loops off the end of a transcript."""

REPEATS = 3


def cut_loop(tokens: list[int]) -> list[int]:
    """If the tokens end in one phrase over and over, keep only its first occurrence."""
    shortest = len(tokens)
    for period in range(1, len(tokens) // REPEATS + 1):
        end = len(tokens)
        while end > period and tokens[end - 1] == tokens[end - 1 - period]:
            end -= 1
        if len(tokens) - end >= max((REPEATS - 1) * period, 8):
            shortest = min(shortest, end)
    return tokens[:shortest]
