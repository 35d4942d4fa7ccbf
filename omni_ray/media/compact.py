"""Copies the sound of a large recording into a small file, to get it under an upload limit."""

from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
from av.container import OutputContainer

from omni_ray.errors import InvalidRequest
from omni_ray.media.container import opened

RATE = 16_000  # what the speech models hear


def write_compact_copy(file: IO[bytes], path: Path) -> None:
    """Write every sound track to Matroska, with its channels, tags and start time.

    A lossy track is copied as it is, and any other becomes FLAC at 16 kHz.
    """
    with opened(file) as source, av.open(str(path), "w", "matroska") as copy:
        tracks = [track for track in source.streams.audio if track.codec_context]
        if not tracks:
            raise InvalidRequest("the file has no sound track")
        start = Fraction(source.start_time or 0, av.time_base)
        streams: dict[int, Any] = {}
        for track in tracks:
            if track.codec_context.codec.lossy:
                stream: Any = copy.add_stream_from_template(track)
            else:
                stream = copy.add_stream("flac", RATE, layout=_layout(track), format="s16")
            stream.metadata.update(track.metadata)
            stream.disposition = track.disposition.value
            streams[track.index] = stream
        _start_clock(copy)
        for packet in source.demux(tracks):
            stream = streams[packet.stream.index]
            if packet.pts is not None and packet.dts is not None and packet.time_base:
                shift = round(start / packet.time_base)
                packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            if not packet.stream.codec_context.codec.lossy:
                for frame in packet.decode():
                    copy.mux(stream.encode(frame))
            elif packet.size:
                packet.stream = stream
                copy.mux(packet)
        for track in tracks:
            if not track.codec_context.codec.lossy:
                copy.mux(streams[track.index].encode(None))


def _start_clock(copy: OutputContainer) -> None:
    """Put one tiny picture at zero, or sound that starts late would move up, with its subtitles."""
    stream = copy.add_stream("mpeg4", 1, width=16, height=16)
    black = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
    copy.mux(stream.encode(black) + stream.encode(None))


def _layout(track: av.AudioStream) -> str:
    """A plain WAV file gives only a count of channels, and the encoder needs their names."""
    is_named = not track.layout.name.endswith("channels")
    return track.layout.name if is_named else f"{track.layout.nb_channels}c"
