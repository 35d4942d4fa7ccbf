"""The M-RoPE positions (time, height, width) of an image's or a video's rows, from its start.

A video's sound track shares its time axis, and their rows are interleaved in order of time.
"""

from dataclasses import dataclass

import numpy as np

from omni_ray.engines.prompt import text_positions
from omni_ray.payload import Array


@dataclass(frozen=True)
class RowLayout:
    """The order and the positions of the rows of one image or video."""

    is_sound: Array  # a mask over the rows, in the order of the prompt
    positions: Array  # [3, rows], in that order
    advance: float  # the position of the text that follows


def row_layout(
    grid: tuple[int, ...], seconds_per_step: float, sound_rows: int, positions_per_second: float
) -> RowLayout:
    """Interleave a grid of pictures with a sound track's rows, each of which is one position."""
    pictures = np.indices(grid, np.float32).reshape(3, -1)
    times = pictures[0].astype(np.float64) * seconds_per_step * positions_per_second
    pictures[0] *= seconds_per_step * positions_per_second
    # The sort is stable, so a picture comes before the sound of the same instant.
    order = np.argsort(np.concatenate([times, np.arange(sound_rows)]), kind="stable")
    is_sound = order >= len(times)
    positions = np.concatenate([pictures, text_positions(0, sound_rows)], axis=1)[:, order]
    # As in transformers, text follows a closing sound even if a picture's side reaches further.
    advance = sound_rows if is_sound[-1] else float(positions.max()) + 1
    return RowLayout(is_sound, positions, advance)


def interleaved(pictures: Array, sound: Array, is_sound: Array) -> Array:
    """Both kinds of rows in one array. Sound has no DeepStack features, so it gets zeros."""
    rows = np.zeros((len(is_sound), pictures.shape[1]), pictures.dtype)
    rows[~is_sound], rows[is_sound, : sound.shape[1]] = pictures, sound
    return rows
