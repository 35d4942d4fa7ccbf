"""Decodes images and video into RGB frames of a size that a model takes."""

import math
from collections.abc import Generator
from functools import partial
from typing import IO, Any
from warnings import catch_warnings

import av
import numpy as np
from PIL import Image, ImageOps

from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.media.container import opened
from omni_ray.media.frame_sampling import FrameClock, FrameSpan, by_number, by_time, end_of
from omni_ray.messages import FramesInput
from omni_ray.stages import MultimodalSpec

IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
MOST_PIXELS = 2**26  # before scaling; 8192 by 8192
MOST_FRAMES = 60 * 3600
FEWEST_FRAMES = 4
# A reader yields None between short steps of work, and then its result.
PictureSteps = Generator[FramesInput | None, None, None]


def fitted(width: int, height: int, unit: int, pixels: tuple[int, int]) -> tuple[int, int]:
    """The size to scale to: multiples of `unit`, an area within `pixels`, and nearly this shape."""
    least, most = pixels
    sides = [round(side / unit) for side in (width, height)]
    area = sides[0] * sides[1] * unit**2
    if area > most:
        sides = [math.floor(s / math.sqrt(width * height / most) / unit) for s in (width, height)]
    elif area < least:
        sides = [math.ceil(s * math.sqrt(least / (width * height)) / unit) for s in (width, height)]
    # A sliver's short side rounds up to one unit, so its long side must give way.
    longest = max(most // unit**2, 1)
    across, down = (min(max(side, 1), longest) * unit for side in sides)
    return across, down


def read_image(file: IO[bytes], multimodal: MultimodalSpec) -> PictureSteps:
    """One upright frame. Transparency becomes white."""
    file.seek(0)
    try:
        with catch_warnings(action="ignore"), Image.open(file, "r", IMAGE_FORMATS) as image:
            _check_size(*image.size)
            upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I;16"):
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        if upright.has_transparency_data:
            white = Image.new("RGBA", upright.size, "white")
            upright = Image.alpha_composite(white, upright.convert("RGBA"))
        size = fitted(*upright.size, multimodal.patch_size, multimodal.image_pixels)
        frame = np.asarray(upright.convert("RGB").resize(size, Image.Resampling.BICUBIC))
    except Image.DecompressionBombError:
        raise TooLarge(f"the picture has more than {MOST_PIXELS} pixels") from None
    except (OSError, ValueError, SyntaxError, EOFError):  # as Pillow reports a bad file
        formats = ", ".join(IMAGE_FORMATS)
        raise InvalidRequest(f"the file is damaged, or is none of {formats}") from None
    yield FramesInput(kind="image", frames=frame[None])


def read_video(file: IO[bytes], multimodal: MultimodalSpec, in_sync: bool = False) -> PictureSteps:
    """Frames at even steps through the whole video.

    With `in_sync`, the steps are of the file's clock, as its decoded sound track's samples are.
    That differs if the frame rate varies, or the pictures start late.
    """
    total, seconds, spans = 0, 0.0, []
    with opened(file) as container:
        track, start = _track(container), (container.start_time or 0) / av.time_base
        for packet in container.demux(track):
            tick = float(packet.time_base or 0)
            duration = (packet.duration or 0) * tick
            seconds += duration
            if packet.size and not packet.is_discard:
                total += 1
                if in_sync and packet.pts is not None:
                    spans.append(FrameSpan(packet.pts * tick, duration))
            if total > MOST_FRAMES:
                raise TooLarge(f"the video has more than {MOST_FRAMES} frames")
            if total % 1000 == 0:
                yield None
        seconds = seconds or total / float(track.guessed_rate or 25)
    clock = partial(FrameClock, start, usual_step=seconds / max(total, 1))
    seconds = max(seconds, end_of(spans, clock()))
    count = max(int(seconds * multimodal.video_fps + 1e-6), FEWEST_FRAMES)
    count = min(count, multimodal.video_frames, total)
    count = max(count - count % multimodal.frames_per_token, 1)
    frames, size = [], None
    with opened(file) as container:
        decoded = container.decode(_track(container))
        picks = (
            by_time(decoded, count, seconds, clock())
            if in_sync
            else by_number(decoded, count, total)
        )
        for picked in picks:
            for frame in picked:
                picture = _upright(frame)
                width, height = picture.size
                size = size or fitted(width, height, multimodal.patch_size, multimodal.video_pixels)
                frames.append(np.asarray(picture.resize(size, Image.Resampling.BICUBIC)))
                yield None
            if len(frames) == count:
                break
            yield None
    if not frames:
        raise InvalidRequest("the file holds no video")
    yield FramesInput(kind="video", frames=np.stack(frames), seconds_per_frame=seconds / count)


def _upright(frame: Any) -> Image.Image:
    picture: Image.Image = frame.to_image()
    return picture.rotate(frame.rotation, expand=True)


def _track(container: Any) -> Any:
    cover = av.stream.Disposition.attached_pic
    for track in container.streams.video:
        if track.codec_context and cover not in track.disposition:
            _check_size(track.width, track.height)
            track.codec_context.options = {"max_pixels": str(MOST_PIXELS)}  # it can change midway
            return track
    raise InvalidRequest("the file holds no video")


def _check_size(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise TooLarge(f"the picture has more than {MOST_PIXELS} pixels")
