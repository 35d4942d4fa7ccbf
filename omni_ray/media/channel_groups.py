"""Groups a track's channels by their levels alone: those that rise and fall together are one sound.

This is cheap, and it settles ordinary stereo. `separation.py` listens to the rest.
"""

from collections.abc import Generator

import numpy as np

from omni_ray.media.mixer import FRAMES_A_SECOND
from omni_ray.payload import Array

STRETCH = FRAMES_A_SECOND // 5  # frames whose power is averaged, to even out a room's reflections
# Ratios of power.
ABOVE_FLOOR = 4  # of a channel's sound, over its steady noise
APART = 40  # how far the balance of two channels swings between different voices: 16 dB
FAINT = 1e-4  # of a channel's loudest sound; a codec or a room's decay decides what is below
RINGING = 0.15  # of a sound, a stretch later, in a hall
SILENT = 1e-12


def channel_groups(levels: Array) -> Generator[None, None, list[list[int]]]:
    """The channels of each distinct sound, from `[channels, frames]` of RMS levels.

    Channels that are silent or steady noise are in no group.
    """
    if (stretches := levels.shape[1] // STRETCH) < 2:
        return []
    frames = levels[:, : stretches * STRETCH] ** 2 + SILENT
    power = frames.reshape(len(levels), stretches, STRETCH).mean(axis=2)
    floor = np.percentile(frames, 10, axis=1, keepdims=True)
    active = (power > ABOVE_FLOOR * floor) & (power > FAINT * power.max(axis=1, keepdims=True))
    live = np.flatnonzero(active.sum(axis=1) >= 2).tolist()
    groups: list[list[int]] = []
    for channel in live:
        for group in groups:
            if not any(_differ(power[[channel, n]], active[[channel, n]]) for n in group):
                group.append(channel)
                break
        else:
            groups.append([channel])
        yield
    return groups


def _differ(power: Array, active: Array) -> bool:
    """Whether each of two channels has moments of its own. Their gains cancel out of this."""
    # A channel that only rings on after the other has no moment of its own.
    ringing = power.copy()
    for age in range(1, 5):
        ringing[:, age:] = np.maximum(ringing[:, age:], power[:, :-age] * RINGING**age)
    first_leads = np.partition((power[0] / ringing[1])[active[0]], -2)[-2]
    second_leads = np.partition((power[1] / ringing[0])[active[1]], -2)[-2]
    return float(first_leads) * float(second_leads) > APART
