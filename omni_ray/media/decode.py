"""Decodes any common audio or video file to mono samples. The format is found from its bytes."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from typing import IO

import numpy as np

from omni_ray.errors import InvalidRequest
from omni_ray.media.channel_groups import channel_groups
from omni_ray.media.container import BLOCK, check_length, read_blocks
from omni_ray.media.mixer import Mixer
from omni_ray.media.recording import Recording
from omni_ray.media.resample import Resampler
from omni_ray.media.separation import distinct
from omni_ray.media.sound import MonoSound, scan
from omni_ray.media.tracks import Track, tracks_of
from omni_ray.payload import Array

MOST_CHANNELS = 8


def decode(file: IO[bytes], into: Recording, max_seconds: float) -> Generator[None, None, None]:
    """Decode into a recording, at its rate. Yields between short steps, to share a thread.

    Channels are mixed, and so are the tracks that have speech of their own.
    """
    with closing(_Decoder(file, into.sample_rate, max_seconds)) as decoder:
        tracks = yield from decoder.tracks()
        if len(tracks) == 1:
            yield from decoder.mix(tracks[0], into)
            return
        parts = yield from decoder.speech(tracks, most_channels=1)
        for start in range(0, parts[0].samples, BLOCK):
            into.append(np.mean([part.read(start, BLOCK) for part in parts], axis=0))
            yield


def decode_channels(
    file: IO[bytes], into: Sequence[Recording], max_seconds: float
) -> Generator[None, None, None]:
    """Like `decode`, but channels and tracks that carry different speech are kept apart.

    `into` is `MOST_CHANNELS` empty recordings. The first one or more are filled, to one length.
    """
    with closing(_Decoder(file, into[0].sample_rate, max_seconds)) as decoder:
        tracks = yield from decoder.tracks()
        parts = yield from decoder.speech(tracks, MOST_CHANNELS)
        for recording, part in zip(into, parts, strict=False):
            recording.swap(part)


class _Decoder:
    """Decodes one file's tracks into recordings, which last until it is closed."""

    def __init__(self, file: IO[bytes], rate: int, max_seconds: float) -> None:
        self._file, self._rate, self._max_seconds = file, rate, max_seconds
        self._recordings = ExitStack()

    def tracks(self) -> Generator[None, None, list[Track]]:
        """The file's tracks. One that says it is too long is refused before any is decoded."""
        tracks = tracks_of(self._file)
        yield from check_length(self._file, [track.index for track in tracks], self._max_seconds)
        return tracks

    def speech(
        self, tracks: Sequence[Track], most_channels: int
    ) -> Generator[None, None, list[Recording]]:
        """Recordings of one length, each with different speech. Without any, the first track."""
        mixes: dict[Track, Recording] = {}
        sounds, damage, scanned = list[MonoSound](), "", 0
        main: Track | None = None  # the first with speech
        for track in tracks:
            if (main and track.replaces(main)) or len(sounds) == MOST_CHANNELS:
                continue
            mix = self._new_recording()
            room = 1 if track.surround else min(most_channels, MOST_CHANNELS - scanned)
            try:
                levels = yield from self.mix(track, mix, room)
                parts = yield from self._split(track, levels)
            except InvalidRequest as error:
                damage = damage or error.message
                continue
            if len(tracks) == 1 and not parts:
                return [mix]
            mixes[track] = mix
            for part in parts or [mix]:
                scanned += 1
                if (sound := (yield from scan(part, mix))).speaks:
                    sounds.append(sound)
                    main = main or track
        if not main and tracks[0] not in mixes:
            raise InvalidRequest(damage)
        recordings = yield from distinct(sounds, self._new_recording)
        recordings = recordings or [mixes[main or tracks[0]]]
        yield from _pad(recordings, max(mix.samples for mix in mixes.values()))
        return recordings

    def mix(
        self, track: Track, into: Recording, most_channels: int = 1
    ) -> Generator[None, None, Array]:
        """Decode a track to mono. Returns its channels' levels, if it has no more than so many."""
        resampler, mixer, levels = Resampler(self._rate), Mixer(), list[Array]()
        with closing(read_blocks(self._file, track.index, self._max_seconds)) as blocks:
            for block, rate in blocks:
                into.append(resampler.feed(mixer.mono(block, rate), rate))
                if 1 < len(block) <= most_channels and (not levels or len(block) == len(levels[0])):
                    levels.append(mixer.levels)
                yield
        into.append(resampler.flush())
        return np.concatenate(levels, axis=1) if levels else np.zeros((1, 0), np.float32)

    def close(self) -> None:
        self._recordings.close()

    def _split(self, track: Track, levels: Array) -> Generator[None, None, list[Recording]]:
        """Decode a track again, into its groups of channels, if their levels show several."""
        groups = yield from channel_groups(levels)
        if len(groups) < 2:
            return []
        parts = [(group, Mixer(), Resampler(self._rate), self._new_recording()) for group in groups]
        with closing(read_blocks(self._file, track.index, self._max_seconds)) as blocks:
            for block, rate in blocks:
                for group, mixer, resampler, recording in parts:
                    # A stretch in another layout goes to every group, and is removed as crosstalk.
                    own = block[group] if len(block) == len(levels) else block
                    recording.append(resampler.feed(mixer.mono(own, rate), rate))
                yield
        for *_, resampler, recording in parts:
            recording.append(resampler.flush())
        return [recording for *_, recording in parts]

    def _new_recording(self) -> Recording:
        return self._recordings.enter_context(closing(Recording(self._rate)))


def _pad(recordings: Sequence[Recording], samples: int) -> Generator[None, None, None]:
    for recording in recordings:
        while missing := max(samples - recording.samples, 0):
            recording.append(np.zeros(min(missing, BLOCK), np.float32))
            yield
