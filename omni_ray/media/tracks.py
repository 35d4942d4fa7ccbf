"""Lists a file's sound tracks, with what their tags say about them."""

import re
from dataclasses import dataclass
from typing import IO

import av
from av.stream import Disposition

from omni_ray.errors import InvalidRequest
from omni_ray.media.container import opened

MOST_TRACKS = 8
ALTERNATIVE = (
    Disposition.dub
    | Disposition.comment
    | Disposition.descriptions
    | Disposition.visual_impaired
    | Disposition.hearing_impaired
)
ALTERNATIVE_TITLE = re.compile(r"\b(commentary|dub|dubbed|description|descriptive)\b", re.I)
SURROUND = ("5.1", "6.1", "7.1")
NO_LANGUAGE = {"", "und", "unk", "mis", "mul", "zxx"}


@dataclass(frozen=True)
class Track:
    index: int  # among the file's sound tracks
    language: str | None
    alternative: bool  # it is tagged as a dub, a commentary or an audio description
    surround: bool  # its channels are a film's loudspeakers

    def replaces(self, other: "Track") -> bool:
        """Whether a listener would play this instead of the other track, and not beside it."""
        languages = {self.language, other.language} - {None}
        return (self.alternative and not other.alternative) or len(languages) > 1


def tracks_of(file: IO[bytes]) -> list[Track]:
    """The tracks that can be decoded: the default first, and any alternatives last."""
    with opened(file) as container:
        if not container.streams.audio:
            raise InvalidRequest("the file has no sound track")
        found = {
            _track(index, stream): Disposition.default in stream.disposition
            for index, stream in enumerate(container.streams.audio)
            if stream.codec_context
        }
    if not found:
        raise InvalidRequest("the file's audio is in an unknown codec")
    return sorted(found, key=lambda track: (not found[track], track.alternative))[:MOST_TRACKS]


def _track(index: int, stream: av.AudioStream) -> Track:
    tags = {key.lower(): value for key, value in stream.metadata.items()}
    title = " ".join(tags.get(key, "") for key in ("title", "name", "handler_name"))
    language = tags.get("language", "").lower()
    # A recorder's six microphones may be labelled 5.1 too, but it does not compress them.
    surround = stream.codec_context.codec.lossy and stream.layout.name.startswith(SURROUND)
    return Track(
        index,
        None if language in NO_LANGUAGE else language,
        bool(stream.disposition & ALTERNATIVE or ALTERNATIVE_TITLE.search(title)),
        surround,
    )
