"""Chooses the windows in which the vocoder makes a clause's audio.

The generator normalises each channel over time, so a window's audio is not exactly the whole
clause's. It is close if the window holds a second or two of speech, and poor if it holds less.
"""

import numpy as np

from omni_ray.payload import Array

# In frames of 25 ms.
FIRST_WINDOW, SHORTEST_WINDOW, LONGEST_WINDOW = 80, 60, 320
SEAM_SEARCH = 8  # on each side of a window's planned end
CONTEXT = 3  # on each side of a window
CLOSING_SILENCE, EXCERPTS, EXCERPT = 10, 4, 4


def window_end(energy: Array, start: int, frames_done: int, speed: float) -> int:
    """Where the window from frame `start` of a clause ends. `energy` has two values a frame.

    Windows grow with the stream's audio so far, so each is ready before that has played.
    """
    frames, stretch = len(energy) // 2, max(1 / speed, 1)  # slow speech has longer silences
    size = min(round(FIRST_WINDOW * stretch) + frames_done // 2, LONGEST_WINDOW)
    if frames - start < size + SEAM_SEARCH + SHORTEST_WINDOW * stretch:
        return frames
    first, last = start + size - SEAM_SEARCH, start + size + SEAM_SEARCH
    return first + int(np.argmin(energy[2 * first : 2 * last])) // 2  # a quiet seam is unheard


def generator_frames(start: int, end: int, frames: int, opening: int) -> list[int]:
    """The frames to run for a window, in order. `opening` is where the clause's first one starts.

    A few from elsewhere make its statistics more like the whole's, which halves its error. The last
    window has all of the closing silence, so it borrows speech, and the others borrow that silence.
    """
    own = list(range(max(start - CONTEXT, 0), min(end + CONTEXT, frames)))
    if end < frames:
        return own + list(range(frames - CLOSING_SILENCE, frames))
    if start > opening:
        firsts = np.linspace(opening, start, EXCERPTS + 2, dtype=int)[1:-1]
        return [first + step for first in firsts for step in range(EXCERPT)] + own
    return own
