import io
import struct
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.media.decode import decode
from omni_ray.media.recording import Recording
from tests.support import encoded, sound_file, tone


def decoded(data, limit=100):
    recording = Recording(16_000)
    try:
        list(decode(io.BytesIO(data), recording, limit))
        return recording.read(0, recording.samples)
    finally:
        recording.close()


def assert_is_the_tone(audio, seconds=2, slack=0.0):
    assert len(audio) / 16_000 == pytest.approx(seconds, abs=slack + 1e-3)
    spectrum = np.abs(np.fft.rfft(audio[4000:20_000])) ** 2
    assert spectrum[438:443].sum() > 0.95 * spectrum.sum()


@pytest.mark.parametrize("rate", [8000, 11_025, 44_100, 192_000])
@pytest.mark.parametrize(
    ("format", "subtype"),
    [
        *(("WAV", s) for s in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW")),
        *((f, "PCM_24") for f in ("WAVEX", "RF64", "W64", "AIFF", "CAF", "AU", "FLAC")),
    ],
)
def test_any_rate_and_depth(rate, format, subtype):
    audio = decoded(sound_file(tone(2, rate), rate, format, subtype))
    assert_is_the_tone(audio)
    assert np.abs(audio[100:-100]).max() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("mp3", "libmp3lame", {}),
        ("ogg", "libopus", {}),
        ("webm", "libopus", {"layout": "stereo"}),
        ("adts", "aac", {}),
        ("ipod", "alac", {}),
        ("asf", "wmav2", {}),
        ("mp4", "aac", {"video": True, "layout": "5.1"}),
        ("mp4", "aac", {"layout": "7.1"}),
        ("matroska", "ac3", {"video": True}),
        ("mpegts", "mp2", {}),
    ],
)
def test_compressed_formats_and_video(container, codec, options):
    data = encoded(tone(2, 48_000), 48_000, container, codec, **options)
    assert_is_the_tone(decoded(data), slack=0.06)


@pytest.mark.parametrize(
    "gains", [[1, 1], [1, -1], [0, 1], [-0.9, 1], [0, 0, 1, 0, 0, 0], [1, -1] * 4, [0] * 15 + [1]]
)
def test_no_channel_layout_loses_the_sound(gains):
    audio = decoded(sound_file(np.outer(tone(2), gains), 16_000))
    assert_is_the_tone(audio)
    assert np.abs(audio).max() > 0.49 * np.abs(gains).mean()


def test_a_late_start_and_a_gap_in_the_clock_become_silence():
    file = io.BytesIO()
    with av.open(file, "w", "matroska") as output:
        pictures = output.add_stream("mpeg4", 5, width=64, height=64)
        sound = output.add_stream("pcm_f32le", 16_000, layout="mono")
        output.mux(pictures.encode(av.VideoFrame(64, 64, "yuv420p")) + pictures.encode(None))
        for start in (10, 20):
            frame = av.AudioFrame.from_ndarray(tone(2)[None], "flt", "mono")
            frame.sample_rate, frame.pts = 16_000, start * 16_000
            output.mux(sound.encode(frame))
    seconds = decoded(file.getvalue()).reshape(22, 16_000)
    assert np.flatnonzero(seconds.any(axis=1)).tolist() == [10, 11, 20, 21]


def test_a_rate_that_changes_midway():
    parts = [encoded(tone(2, rate), rate, "adts", "aac") for rate in (44_100, 16_000)]
    assert_is_the_tone(decoded(b"".join(parts))[-34_000:], 2.125)


def test_a_header_that_lacks_the_length_or_overstates_it():
    data = sound_file(tone(2), 16_000)
    assert_is_the_tone(decoded(data[:4] + b"\xff" * 4 + data[8:40] + b"\xff" * 4 + data[44:]))
    assert_is_the_tone(decoded(sound_file(tone(4), 16_000)[: len(data)]))


def test_samples_that_are_not_numbers_become_silence():
    audio = tone(2)
    audio[[5, 9]] = np.nan, np.inf
    assert_is_the_tone(decoded(sound_file(audio, 16_000, subtype="FLOAT")))


def test_the_limit_is_exact():
    assert len(decoded(sound_file(tone(2), 16_000), limit=2)) == 32_000
    with pytest.raises(TooLarge, match=r"limit of 1\.99 seconds"):
        decoded(sound_file(tone(2), 16_000), limit=1.99)


def test_a_tiny_file_of_a_day_is_refused_before_any_of_it_is_decoded():
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", 2000, 1, format="FLAC") as flac:
        for _ in range(24):
            flac.write(np.zeros(3600 * 2000, np.int16))
    assert file.tell() < 2**20
    recording = Recording(16_000)
    with pytest.raises(TooLarge):
        list(decode(file, recording, 4 * 3600))
    assert recording.samples == 0


def test_an_absurd_rate_is_refused():
    data = bytearray(sound_file(tone(0.001), 16_000))
    data[24:32] = struct.pack("<II", 1, 2)
    with pytest.raises(InvalidRequest, match="sample rate of 1 Hz"):
        decoded(bytes(data))


@pytest.mark.parametrize("data", [b"", b"hello" * 100, sound_file(np.zeros(0), 16_000)])
def test_a_file_without_audio_is_refused(data):
    with pytest.raises(InvalidRequest, match="the file"):
        decoded(data)


def test_a_playlist_opens_no_path_and_no_url(tmp_path, monkeypatch):
    visits = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            visits.append(self.path)
            self.send_error(404)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.mp3").write_bytes(encoded(tone(2), 16_000, "mp3", "libmp3lame"))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/private.mp3"
        for target in ("private.mp3", f"file://{tmp_path}/private.mp3", url):
            for playlist in (
                f"ffconcat version 1.0\nfile '{target}'\n",
                f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{target}\n#EXT-X-ENDLIST\n",
            ):
                with pytest.raises(InvalidRequest, match="in no known format"):
                    decoded(playlist.encode())
        server.shutdown()
    assert visits == []


SEEDS = [
    sound_file(tone(0.2), 16_000),
    sound_file(tone(0.2), 16_000, "FLAC"),
    *(
        encoded(tone(0.2), 16_000, *kind)
        for kind in (("mp4", "aac"), ("ogg", "libopus"), ("webm", "libopus"), ("mp3", "libmp3lame"))
    ),
]


@pytest.mark.parametrize("seed", range(len(SEEDS)))
@given(st.dictionaries(st.integers(0, 10**6), st.integers(0, 255), max_size=8), st.integers(0, 900))
def test_a_damaged_file_decodes_or_is_refused_by_name(seed, damage, lost):
    data = bytearray(SEEDS[seed])
    for place, value in damage.items():
        data[place % (64 if place % 2 else len(data))] = value
    try:
        assert np.isfinite(decoded(bytes(data[: len(data) - lost]))).all()
    except (InvalidRequest, TooLarge) as error:
        assert error.message.startswith("the ")
