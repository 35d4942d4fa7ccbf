"""Decides which of a file's channels and tracks carry speech that no other one has."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from omni_ray.media import vad
from omni_ray.media.container import BLOCK
from omni_ray.media.crosstalk import remove_crosstalk
from omni_ray.media.recording import Recording
from omni_ray.media.sound import SHORTEST_SPEECH, MonoSound, scan, sized
from omni_ray.payload import Array

MOMENT, IN_STEP = 15, 3  # frames: what is compared, and how far apart a mix and its part may be
AS_LOUD = 0.45  # a part's gain in a mix; less is crosstalk
CROSSTALK = 0.3  # a gain at which it is removed well
SAME_SOUND = 0.7  # a correlation
SECOND = vad.SAMPLE_RATE // vad.FRAME
REMOVED, NEARLY_AS_LOUD = 0.5, 0.3  # ratios of power: -3 dB and -5 dB
NEARLY_ALL = 0.85  # of a sound's energy
BLENDED = 0.1  # of two sounds' speech
TOGETHER = 0.6  # the share of their speech at which two tracks are versions of one another


def distinct(
    sounds: Sequence[MonoSound], new_recording: Callable[[], Recording]
) -> Generator[None, None, list[Recording]]:
    """Of sounds with speech, those that have their own. If several do, they lose their crosstalk.

    Of two tracks with the same speech, the earlier is kept. Two such channels are mixed.
    """
    whole = yield from _without_parts(sounds, new_recording)
    cleaned = yield from _without_crosstalk(whole, new_recording)
    for first, second in combinations(whole, 2):
        # Where neither is clearly the louder, removing crosstalk cuts words in two. So start over.
        if _blended(first, second, cleaned):
            fewer = yield from _join(first, second, sounds)
            if len(fewer) < len(sounds):
                return (yield from distinct(fewer, new_recording))
        yield
    kept: list[MonoSound] = []
    for sound, own in cleaned.items():
        others = [other for other in cleaned.values() if other is not own]
        earlier_tracks = [cleaned[other] for other in kept if other.track is not own.track]
        if _has_own_speech(sound, own, others) and not _is_dub(own, earlier_tracks):
            kept.append(sound)
        yield
    if len(kept) != 1:
        return [cleaned[sound].recording for sound in kept]
    has_twin = sum(sound.track is kept[0].track for sound in sounds) > 1
    return [kept[0].track if has_twin else kept[0].recording]


def _without_parts(
    sounds: Sequence[MonoSound], new_recording: Callable[[], Recording]
) -> Generator[None, None, list[MonoSound]]:
    """Leave out each sound that another contains, as a mix does its parts."""
    whole = list(sounds)
    for part in reversed(sounds):
        others = [sound for sound in whole if sound is not part]
        for mix in others:
            yield
            if (gain := _gain_in(mix, part)) < AS_LOUD:
                continue
            # A side that was recorded low may be no louder than its own crosstalk.
            raised = gain / CROSSTALK
            if mix.track is part.track and _prominence(mix, part).max() > (raised / CROSSTALK) ** 2:
                whole[whole.index(part)] = yield from _amplified(part, raised, new_recording())
            else:
                whole = others
            break
    return whole


def _amplified(sound: MonoSound, gain: float, into: Recording) -> Generator[None, None, MonoSound]:
    for start in range(0, sound.recording.samples, BLOCK):
        into.append(sound.recording.read(start, BLOCK) * gain)
        yield
    return replace(sound, recording=into, levels=sound.levels * gain)


def _without_crosstalk(
    sounds: Sequence[MonoSound], new_recording: Callable[[], Recording]
) -> Generator[None, None, dict[MonoSound, MonoSound]]:
    cleaned = {sound: sound for sound in sounds}
    if len(sounds) > 1:
        recordings, levels = [new_recording() for _ in sounds], [s.speech_level for s in sounds]
        yield from remove_crosstalk([sound.recording for sound in sounds], levels, recordings)
        for sound, recording in zip(sounds, recordings, strict=True):
            cleaned[sound] = yield from scan(recording, sound.track)
    return cleaned


def _join(
    first: MonoSound, second: MonoSound, sounds: Sequence[MonoSound]
) -> Generator[None, None, list[MonoSound]]:
    """The sounds with one in place of these two: their track's mix, or one with all the speech."""
    if first.track is second.track:
        mix = yield from scan(first.track, first.track)
        return list(dict.fromkeys(mix if sound.track is mix.track else sound for sound in sounds))
    for spare, other in (second, first), (first, second):
        if not _speaks_alone(spare, [other]):
            return [sound for sound in sounds if sound is not spare]
    return list(sounds)


def _prominence(sound: MonoSound, other: MonoSound) -> Array:
    """The power of each moment of its speech, over the other's, up to 40 dB."""
    own, theirs = (_power(each, len(sound.levels)) for each in (sound, other))
    prominence: Array = sound.speech * own / (theirs + 1e-4 * own.max())
    return prominence


def _gain_in(mix: MonoSound, part: MonoSound) -> float:
    """The gain at which `mix` has `part`, in step, even where that stands out the most; or 0."""
    rate = part.recording.sample_rate
    start = vad.samples_in(max(int(_prominence(part, mix).argmax()) - MOMENT // 2, 0), rate)
    size, slack = vad.samples_in(MOMENT, rate), vad.samples_in(IN_STEP, rate)
    moment = part.recording.excerpt(start, size).astype(np.float64)
    around = mix.recording.excerpt(start - slack, size + 2 * slack).astype(np.float64)
    moment -= moment.mean()
    products = abs(np.correlate(around, moment))
    shared, match = products.max(), around[products.argmax() :][:size]
    power = moment @ moment
    return float(shared / power) if shared > SAME_SOUND * np.sqrt(power * size * match.var()) else 0


def _blended(first: MonoSound, second: MonoSound, cleaned: Mapping[MonoSound, MonoSound]) -> bool:
    """Whether much of their speech is the same and about as loud in both, as in a room's stereo."""
    frames, shared = len(first.levels), 0
    for sound, other in (first, second), (second, first):
        power, left = _power(sound, frames), _power(cleaned[sound], frames)
        # An echo may be late, so its source is the loudest moment of the last second.
        loudest = np.max([_power(each, frames) for each in cleaned if each is not sound], axis=0)
        recent = sliding_window_view(np.pad(loudest, (SECOND, 0)), SECOND + 1).max(axis=1)
        removed = (left < REMOVED * power) & (power > NEARLY_AS_LOUD * recent)
        both = sized(sound.speech, frames) & sized(cleaned[other].speech, frames)
        shared += int(np.count_nonzero(removed & both))
    return bool(shared > BLENDED * np.count_nonzero(_speech_of([first, second], frames)))


def _has_own_speech(recorded: MonoSound, cleaned: MonoSound, others: Sequence[MonoSound]) -> bool:
    """Doubtful speech must come alone or stand out. Else it is what is left of a leak."""
    if not cleaned.speaks:
        return False
    loud = cleaned.speech_level > AS_LOUD * recorded.speech_level
    stands_out = loud and cleaned.speech_share > NEARLY_ALL
    return cleaned.certainly_speaks or stands_out or _speaks_alone(cleaned, others)


def _speaks_alone(sound: MonoSound, others: Sequence[MonoSound]) -> bool:
    alone = sound.speech & (_summed(_speech_of(others, len(sound.speech))) == 0)
    return bool(np.count_nonzero(alone) >= SHORTEST_SPEECH)


def _is_dub(sound: MonoSound, others: Sequence[MonoSound]) -> bool:
    """Whether a track speaks just when the others do. People in a call take turns."""
    own, theirs = sound.speech, _speech_of(others, len(sound.speech))
    return bool(np.count_nonzero(own & theirs) > TOGETHER * np.count_nonzero(own | theirs))


def _speech_of(sounds: Sequence[MonoSound], frames: int) -> Array:
    speech: Array = np.any([sized(sound.speech, frames) for sound in sounds], axis=0)
    return speech


def _power(sound: MonoSound, frames: int) -> Array:
    return _summed(sized(sound.levels, frames) ** 2)


def _summed(values: Array) -> Array:
    """The sum over the moment around each frame."""
    return np.convolve(values, np.ones(MOMENT))[MOMENT // 2 :][: len(values)]
