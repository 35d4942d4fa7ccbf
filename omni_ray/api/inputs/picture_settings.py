"""Refuses vLLM's settings for images and video, unless they would change nothing."""

from collections.abc import Collection, Iterable

from omni_ray.errors import InvalidRequest
from omni_ray.messages import MediaKind
from omni_ray.stages import MultimodalSpec

FOR_SLICING = ("max_slice_nums", "use_image_id")
# The keys that are for one kind of media. Any other may be for images and video alike.
KIND_OF_KEY: dict[str, MediaKind] = {
    "audio": "audio",
    "image": "image",
    **dict.fromkeys(("video", "fps", "do_sample_frames", "seconds_per_chunk"), "video"),
    **dict.fromkeys(("num_frames", "nframes", "min_frames", "max_frames"), "video"),
}


def check_picture_settings(
    params: Iterable[str], kinds: Collection[MediaKind], model: MultimodalSpec
) -> None:
    """`params` are the settings' paths, and `kinds` those of the request's media."""
    pictures = set(kinds) - {"audio"}
    slices = model.pixels_per_token is not None  # it cuts and scales pictures itself
    for param in params:
        key = param.partition(".")[2]
        applies = KIND_OF_KEY[key] in pictures if key in KIND_OF_KEY else bool(pictures)
        if applies and (slices or key not in FOR_SLICING):
            problem = "a request cannot set how pictures are sampled; the model's config does"
            raise InvalidRequest(f"{param[:96]}: {problem}", param[:96])
