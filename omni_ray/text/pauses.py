"""The pauses that a reader makes. Each is the whole silence between two words, at a speed of 1."""

from typing import NamedTuple


class Pause(NamedTuple):
    seconds: float
    explicit: bool = False  # an SSML `break` asked for it

    def then(self, other: "Pause") -> "Pause":
        """Two pauses with no word between them. Breaks add up, and replace any other pause."""
        if self.explicit and other.explicit:
            return Pause(min(self.seconds + other.seconds, LONGEST_BREAK), explicit=True)
        return max(self, other, key=lambda pause: (pause.explicit, pause.seconds))


NO_PAUSE = Pause(0)
COMMA = Pause(0.25)
SENTENCE = Pause(0.55)
ITEM = Pause(0.8)
PARAGRAPH = Pause(1.0)
HEADING = Pause(1.2)  # before and after it
LONGEST_BREAK = 10.0
