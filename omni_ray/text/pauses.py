"""The pauses that a reader makes. Each is the whole silence between two words, at a speed of 1."""

from typing import NamedTuple


class ReadingPause(NamedTuple):
    seconds: float
    explicit: bool = False  # an SSML `break` asked for it

    def then(self, other: "ReadingPause") -> "ReadingPause":
        """Two pauses with no word between them. Breaks add up, and replace any other pause."""
        if self.explicit and other.explicit:
            return ReadingPause(min(self.seconds + other.seconds, LONGEST_BREAK), explicit=True)
        return max(self, other, key=lambda pause: (pause.explicit, pause.seconds))


NO_PAUSE = ReadingPause(0)
COMMA = ReadingPause(0.25)
SENTENCE = ReadingPause(0.55)
ITEM = ReadingPause(0.8)
PARAGRAPH = ReadingPause(1.0)
HEADING = ReadingPause(1.2)  # before and after it
LONGEST_BREAK = 10.0
