"""Which channels and tracks of a file are kept apart, and what each then holds."""

import io
from contextlib import ExitStack, closing

import av
import numpy as np
import pytest
import soxr
from av.stream import Disposition

from omni_ray.cli import reference_models
from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.media.decode import MOST_CHANNELS, decode_channels
from omni_ray.media.recording import Recording
from omni_ray.media.samples import decoded
from tests.media.recordings import RATE, SoundTrack, delayed, hiss, in_a_room, music, muxed, placed
from tests.support import SENTENCES, sound_file

SECONDS = 6
B_STARTS = 2  # while A is still speaking
SILENCE = placed(SECONDS)
DEFAULT = Disposition.default


@pytest.fixture(scope="module")
def clips():
    return [reference_models.speak(text, RATE) / 2 for text in SENTENCES[:4]]


@pytest.fixture(scope="module")
def sides(clips):
    return placed(SECONDS, (0.3, clips[0])), placed(SECONDS, (B_STARTS, clips[1]))


def apart(data, limit=1000):
    with ExitStack() as stack:
        into = [stack.enter_context(closing(Recording(RATE))) for _ in range(MOST_CHANNELS)]
        list(decode_channels(io.BytesIO(data), into, limit))
        return [recording.read(0, recording.samples) for recording in into if recording.samples]


def wav(channels):
    return sound_file(np.transpose(channels), RATE, subtype="FLOAT")


def telephone(channels):
    return sound_file(soxr.resample(np.transpose(channels), RATE, 8000), 8000, subtype="ULAW")


def levels(audio):
    """The RMS of each tenth of a second."""
    return audio[: len(audio) // 1600 * 1600].reshape(-1, 1600).std(axis=1)


def assert_holds(found, expected):
    """Each has its own speech at the right time, and is silent away from that."""
    assert len(found) == len(expected)
    assert len({len(audio) for audio in found}) == 1
    for audio, speech in zip(found, expected, strict=True):
        heard = levels(audio)
        spoken = levels(placed(len(audio) / RATE, (0, speech)))
        assert np.corrcoef(heard, spoken)[0, 1] > 0.85
        away = np.convolve(spoken, np.ones(9), "same") == 0
        assert heard[away].max() < 0.01 * heard.max()


CALLS = {
    "mu-law": lambda a, b: telephone([a, b]),
    "mp3": lambda a, b: muxed([np.stack([a, b])], "mp3", "libmp3lame", bit_rate=32_000),
    "opus": lambda a, b: muxed([np.stack([a, b])], "ogg", "libopus", bit_rate=24_000),
    "crosstalk": lambda a, b: telephone([a + b / 4, b + a / 4]),
    "echo": lambda a, b: telephone([a + delayed(b, 0.1) / 4, b + delayed(a, 0.35) / 4]),
    "distorted echo": lambda a, b: telephone([a, b + delayed(a.clip(-0.1, 0.1), 0.2) / 3]),
    "room echo": lambda a, b: wav([a + in_a_room(b, 1) / 3, b + in_a_room(a, 2) / 3]),
    "a quiet side": lambda a, b: wav([a, b / 50]),
    "a channel recorded low": lambda a, b: wav([a + b / 10, (b + a / 10) / 15]),
    "one side on both channels": lambda a, b: telephone([a + b, b]),
    "quieter than the echo": lambda a, b: wav([a, b / 12 + delayed(a, 0.15) / 8]),
    "doubled and dead channels": lambda a, b: wav([a, hiss(SECONDS), -a, b, SILENCE, b / 2]),
    "two tracks": lambda a, b: muxed([a, b], "mp4", "aac"),
    "a track with echo": lambda a, b: muxed([a + delayed(b, 0.2) / 4, b]),
    "a late track": lambda a, b: muxed(
        [a, SoundTrack(b[B_STARTS * RATE :], B_STARTS)], "webm", "libopus"
    ),
    "a stereo call on the second track": lambda a, b: muxed([SILENCE, np.stack([a, b])]),
}


@pytest.mark.parametrize("kind", CALLS)
def test_the_sides_of_a_call_are_kept_apart_without_their_echoes(sides, kind):
    assert_holds(apart(CALLS[kind](*sides)), sides)


def test_a_side_that_says_one_thing_a_minute_in_is_found_under_its_echo(clips):
    a = placed(64, *((start, clips[start % 3]) for start in range(0, 60, 4)))
    b = placed(64, (60, clips[3]))
    assert_holds(apart(wav([a, b / 10 + delayed(a, 0.2) / 8]))[1:], [b])


def test_a_word_said_only_over_the_other_side_is_kept(sides, clips):
    a, word = sides[0], placed(SECONDS, (0.8, clips[1][: RATE // 2]))
    assert_holds(apart(telephone([a, word + delayed(a, 0.1) / 10])), [a, word])


def test_four_microphones_that_hear_each_other(clips):
    voices = [placed(10, (2 * seat, clip)) for seat, clip in enumerate(clips)]
    microphones = [
        own + sum(in_a_room(other, seat) / 4 for other in voices if other is not own)
        for seat, own in enumerate(voices)
    ]
    assert_holds(apart(wav(microphones)), voices)


STEREO = {
    "dual mono": lambda a, b: [a + b, a + b],
    "panned": lambda a, b: [(a + b) / 20, a + b],
    "two voices, panned a little": lambda a, b: [a + 0.6 * b, 0.6 * a + b],
    "inverted": lambda a, b: [a + b, -a - b],
    "delayed": lambda a, b: [a + b, delayed(a + b, 0.008)],
    "one side and its echo": lambda a, b: [a + b, delayed(a + b, 0.3) / 4],
    "a room": lambda a, b: [in_a_room(a + b, 1), in_a_room(a + b, 2)],
    "a far and a near microphone": lambda a, b: [in_a_room(a + b, 1, 0.3, 1), a + b],
    "a room, with a bang on each side": lambda a, b: [
        in_a_room(a + b, seed) + placed(SECONDS, (start, hiss(0.6, 0.5, seed)))
        for seed, start in ((1, 0), (2, 5.4))
    ],
    "over music": lambda a, b: [a + b + music(SECONDS, 1), a + b + music(SECONDS, 2)],
    "dead": lambda a, b: [SILENCE, a + b],
    "hissing": lambda a, b: [hiss(SECONDS, 0.05), a + b],
    "too many channels": lambda a, b: [a, b] + [SILENCE] * (MOST_CHANNELS - 1),
}


@pytest.mark.parametrize("kind", STEREO)
def test_ordinary_stereo_is_mixed_down(sides, kind):
    data = wav(STEREO[kind](*sides))
    (found,) = apart(data)
    np.testing.assert_array_equal(found, decoded(data, RATE, 100))


@pytest.mark.parametrize("codec", ["flac", "ac3"])
def test_surround_sound_is_mixed_down(sides, codec):
    speech = sum(sides)
    front = [music(SECONDS, seed) + speech / 3 for seed in (1, 2)]
    back = [(music(SECONDS, seed) + in_a_room(speech, seed, 0)) / 4 for seed in (3, 4)]
    track = SoundTrack(np.stack([*front, speech, SILENCE, *back]), layout="5.1")
    data = muxed([track], codec=codec, rate=32_000, bit_rate=256_000)
    (found,) = apart(data)
    np.testing.assert_array_equal(found, decoded(data, RATE, 100))


def tagged(audio, **tags):
    return SoundTrack(audio, tags=tags)


# The speech of `a` is wanted, once.
TRACKS = {
    "silence first": lambda a, b: muxed([SILENCE, a]),
    "hiss as the default": lambda a, b: muxed(
        [a, SoundTrack(hiss(SECONDS, 0.1), disposition=DEFAULT)], "mov", "aac"
    ),
    "music, silence, speech": lambda a, b: muxed([music(SECONDS), SILENCE, a], "mp4", "aac"),
    "a short first track": lambda a, b: muxed([placed(1), a], "webm", "libopus"),
    "silence in another language": lambda a, b: muxed(
        [tagged(SILENCE, language="eng"), tagged(a, language="ger")]
    ),
    "a copy": lambda a, b: muxed([a / 3, a], "mp4", "aac"),
    "a second microphone": lambda a, b: muxed([a, 2 * in_a_room(a, 1, 0.5)]),
    "a dub": lambda a, b: muxed(
        [tagged(b, language="ger"), SoundTrack(a, disposition=DEFAULT, tags={"language": "eng"})]
    ),
    "an untagged dub": lambda a, b: muxed([a, delayed(b[B_STARTS * RATE :], 0.3)]),
    "a commentary": lambda a, b: muxed([a, SoundTrack(b, disposition=Disposition.comment)]),
    "a commentary by name": lambda a, b: muxed([a, tagged(b, title="Director's Commentary")]),
}


@pytest.mark.parametrize("kind", TRACKS)
def test_the_track_with_the_speech_is_chosen(sides, kind):
    data = TRACKS[kind](*sides)
    assert_holds(apart(data), sides[:1])
    assert_holds([decoded(data, RATE, 100)], sides[:1])


@pytest.mark.parametrize(("place", "gain"), [(0, 1), (2, 1), (0, 0.5)])
def test_a_mix_beside_its_parts_is_used_alone(sides, place, gain):
    tracks = list(sides)
    tracks.insert(place, gain * sum(sides))
    assert_holds(apart(muxed(tracks, "mp4", "aac")), [sum(sides)])


def test_decode_mixes_the_tracks_of_a_call(sides):
    assert_holds([decoded(muxed(sides), RATE, 100)], [sum(sides)])


def with_damaged_track(data, index):
    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", "matroska") as output:
        streams = [output.add_stream_from_template(stream) for stream in source.streams]
        for packet in filter(lambda packet: packet.size, source.demux()):
            if packet.stream_index == index:
                packet.update(b"\x55" * packet.size)
            packet.stream = streams[packet.stream_index]
            output.mux(packet)
    return file.getvalue()


@pytest.mark.parametrize("damaged", [0, 1])
def test_a_damaged_track_is_passed_over(sides, damaged):
    data = with_damaged_track(muxed(sides, codec="aac"), damaged)
    assert_holds(apart(data), [sides[1 - damaged]])


def test_a_damaged_track_is_reported_if_the_others_have_no_speech(sides):
    with pytest.raises(InvalidRequest, match="the file is damaged"):
        apart(with_damaged_track(muxed([sides[0], SILENCE], codec="aac"), 0))


def test_tracks_without_speech_give_the_first():
    (found,) = apart(muxed([music(2), placed(2)]))
    np.testing.assert_allclose(found, music(2), atol=1e-4)


def test_the_limit_is_on_the_clock_and_holds_for_every_track(sides):
    assert len(apart(wav(sides), limit=SECONDS)) == 2
    with pytest.raises(TooLarge):
        apart(wav(sides), limit=SECONDS - 0.01)
    with pytest.raises(TooLarge):
        apart(muxed([sides[0], placed(60)]), limit=SECONDS + 1)
