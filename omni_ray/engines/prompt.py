"""An engine's prompt: tokens, some of which are placeholders for media embeddings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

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
    digest: bytes = b""  # of the media's content; without one, prefix caching stops here
    advance: float | None = None  # the next token's position; None is after the highest


@dataclass(eq=False)
class Prompt:
    tokens: Sequence[int]
    media: Sequence[MediaEmbeddings] = ()
    wants_states: bool = False
    # Hidden states from the decoder's `state_layer`, set before the first token is yielded.
    # There is a row for each token, but an engine need fill only the media's.
    states: Array | None = None

    @cached_property
    def cache_keys(self) -> Array:
        """What the prefix cache compares: each token, or for a row of media, its `digest_key`.

        Placeholders look alike whatever they stand for, so the keys end at media with no digest.
        """
        keys = np.array(self.tokens, np.int64)
        for media in self.media:
            if not media.digest:
                return keys[: media.start]
            keys[media.start : media.start + len(media.rows)] = digest_key(media.digest)
        return keys

    def media_mask(self) -> Array:
        """Which tokens are placeholders."""
        mask = np.zeros(len(self.tokens), bool)
        for media in self.media:
            mask[media.start : media.start + len(media.rows)] = True
        return mask

    def media_within(self, start: int, count: int) -> Iterator[tuple[slice, Array]]:
        """The media rows among `count` tokens from `start`, and where they go among them."""
        for media in self.media:
            first = max(media.start, start)
            after = min(media.start + len(media.rows), start + count)
            if first < after:
                rows = media.rows[first - media.start : after - media.start]
                yield slice(first - start, after - start), rows

    def positions(self) -> Array:
        """M-RoPE positions, `[3, tokens]`. A media's own are counted from where it starts."""
        parts, done, following = [], 0, 0.0
        for media in self.media:
            if media.positions is not None:
                parts.append(text_positions(following, media.start - done))
                first = following + media.start - done
                parts.append(first + media.positions)
                advance = media.advance or float(media.positions.max()) + 1
                done, following = media.start + len(media.rows), first + advance
        parts.append(text_positions(following, len(self.tokens) - done))
        return np.concatenate(parts, axis=1, dtype=np.float32)


def digest_key(digest: bytes) -> int:
    """63 bits of a digest, as a negative number, which no token is."""
    return ~(int.from_bytes(digest[:8]) >> 1)


def text_positions(first: float, count: int) -> Array:
    return np.tile(first + np.arange(count, dtype=np.float32), (3, 1))
