import io

import av
import numpy as np
import pytest
from av.stream import Disposition

from omni_ray.media.compact import write_compact_copy
from omni_ray.media.container import read_blocks
from omni_ray.media.tracks import tracks_of
from tests.media.recordings import SoundTrack, muxed
from tests.media.test_decode import decoded
from tests.support import sound_file, tone


@pytest.fixture
def compact(tmp_path):
    def copy_of(data):
        write_compact_copy(io.BytesIO(data), tmp_path / "copy")
        return (tmp_path / "copy").read_bytes()

    return copy_of


@pytest.mark.parametrize("count", [1, 2, 3, 6, 8])
def test_each_channel_stays_apart(compact, count):
    pitches = [200 * (n + 1) for n in range(count)]
    data = sound_file(np.stack([tone(1, 48_000, pitch) for pitch in pitches], 1), 48_000)
    copy = compact(data)
    channels = np.concatenate([block for block, _ in read_blocks(io.BytesIO(copy), 0, 9)], axis=1)
    assert np.abs(np.fft.rfft(channels, 16_000)).argmax(axis=1).tolist() == pitches
    assert len(copy) < len(data) / 3


@pytest.mark.parametrize(("container", "codec"), [("matroska", "flac"), ("mp4", "aac")])
def test_tracks_keep_their_tags(compact, container, codec):
    dub = SoundTrack(tone(1), disposition=Disposition.dub, tags={"language": "fra"})
    main = SoundTrack(tone(1), disposition=Disposition.default, tags={"language": "eng"})
    data = muxed([dub, main], container, codec)
    assert tracks_of(io.BytesIO(compact(data))) == tracks_of(io.BytesIO(data))


@pytest.mark.parametrize("codec", ["pcm_f32le", "libmp3lame"])
@pytest.mark.parametrize("first_picture", [0, 4])
def test_sound_that_starts_after_the_picture_keeps_its_times(compact, codec, first_picture):
    file = io.BytesIO()
    with av.open(file, "w", "matroska") as output:
        pictures = output.add_stream("mpeg4", 5, width=64, height=64)
        sound = output.add_stream(codec, 48_000, layout="mono")
        picture = av.VideoFrame(64, 64, "yuv420p")
        picture.pts = 5 * first_picture
        output.mux(pictures.encode(picture) + pictures.encode(None))
        frame = av.AudioFrame.from_ndarray(tone(2, 48_000)[None], "flt", "mono")
        frame.sample_rate, frame.pts = 48_000, 10 * 48_000
        output.mux(sound.encode(frame) + sound.encode(None))
    loud = np.flatnonzero(np.abs(decoded(compact(file.getvalue()))) > 0.1) / 16_000
    assert (loud[0], loud[-1]) == pytest.approx((10 - first_picture, 12 - first_picture), abs=0.06)


def test_a_gap_in_the_clock_is_kept(compact):
    file = io.BytesIO()
    with av.open(file, "w", "matroska") as output:
        sound = output.add_stream("pcm_f32le", 48_000, layout="mono")
        for start in (0, 5):
            frame = av.AudioFrame.from_ndarray(tone(1, 48_000)[None], "flt", "mono")
            frame.sample_rate, frame.pts = 48_000, start * 48_000
            output.mux(sound.encode(frame))
    loud = np.flatnonzero(np.abs(decoded(compact(file.getvalue()))) > 0.1) / 16_000
    assert loud[-1] == pytest.approx(6, abs=0.06) and not ((loud > 1.1) & (loud < 4.9)).any()
