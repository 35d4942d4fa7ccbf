"""An engine's prompt: tokens, some of which are placeholders for media embeddings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from omni_ray.payload import Array


@dataclass(frozen=True)
class MediaEmbeddings:
    """Rows that replace the embeddings of the placeholder tokens from `start` on.

    A row may be several times the model's width. The extra parts are added to the outputs of
    its first layers.
    """

    start: int
    rows: Array
    positions: Array | None = None  # M-RoPE's `[3, rows]`; None numbers them as text


@dataclass(eq=False)
class Prompt:
    tokens: Sequence[int]
    media: Sequence[MediaEmbeddings] = ()
    wants_states: bool = False
    # Hidden states from the decoder's `state_layer`, set before the first token is yielded.
    # There is a row for each token, but an engine need fill only the media's.
    states: Array | None = None

    def media_within(self, start: int, count: int) -> Iterator[tuple[slice, Array]]:
        """The media rows among `count` tokens from `start`, and where they go among them."""
        for media in self.media:
            first = max(media.start, start)
            after = min(media.start + len(media.rows), start + count)
            if first < after:
                rows = media.rows[first - media.start : after - media.start]
                yield slice(first - start, after - start), rows

    def positions(self) -> Array:
        """M-RoPE positions, `[3, tokens]`. What follows an image continues from its highest."""
        parts, done, following = [], 0, 0.0
        for media in self.media:
            if media.positions is not None:
                parts.append(text_positions(following, media.start - done))
                parts.append(following + media.start - done + media.positions)
                done, following = media.start + len(media.rows), float(parts[-1].max()) + 1
        parts.append(text_positions(following, len(self.tokens) - done))
        return np.concatenate(parts, axis=1, dtype=np.float32)


def text_positions(first: float, count: int) -> Array:
    return np.tile(first + np.arange(count, dtype=np.float32), (3, 1))
