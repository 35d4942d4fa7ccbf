"""Chooses the windows in which the vocoder makes a clause's audio.

The generator normalises each channel over time, so a window's audio is not exactly the whole
clause's. It is close if the window holds a second or two of speech, and poor if it holds less.
"""

import numpy as np

from omni_ray.payload import Array

# In frames of 25 ms.
FIRST_WINDOW, SHORTEST_WINDOW, LONGEST_WINDOW = 80, 60, 320
SEAM_SEARCH = 8  # on each side of a window's planned end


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
