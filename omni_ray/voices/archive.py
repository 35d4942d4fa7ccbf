"""The format of a stored voice: one zip file, so that it is there whole or not at all.

It holds `voice.json`, and then the clip as it was uploaded. Neither is compressed.
"""

import io
import json
import struct
import zipfile
import zlib
from contextlib import suppress

from pydantic import BaseModel

from omni_ray import errors

VERSION = 1
METADATA, CLIP = "voice.json", "clip"
# A zip member's local header, of which we need its CRC-32 and its length.
LOCAL_HEADER = struct.Struct("<14xI4xI4x")
ZIP_OVERHEAD = 202  # bytes: two local headers, the central directory and its end record
MALFORMED = (EOFError, KeyError, TypeError, ValueError, struct.error)
# What zipfile raises for a damaged header that claims compression or encryption.
UNSUPPORTED = (OSError, RuntimeError, zlib.error, zipfile.BadZipFile)


class StoredVoice(BaseModel):
    """A voice's metadata, as in `voice.json`."""

    name: str
    consent: str
    created_at: int
    ref_text: str = ""
    speaker_description: str = ""
    file_size: int


class UnreadableVoice(errors.StoreFailed):
    """A voice's file is damaged, or from a later release."""

    status = 500


def pack(voice: StoredVoice, clip: bytes) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(METADATA, json.dumps({"version": VERSION, **voice.model_dump()}))
        archive.writestr(CLIP, clip)
    return data.getvalue()


def unpack(data: bytes, filename: str) -> tuple[StoredVoice, bytes]:
    """A whole file's metadata and clip. Raises `UnreadableVoice`."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        fields = json.loads(archive.read(METADATA))
        if fields["version"] == VERSION:
            return StoredVoice(**fields), archive.read(CLIP)
        problem = f"has format {fields['version']}; upgrade omni-ray"
    except (*MALFORMED, *UNSUPPORTED):
        problem = "is damaged; delete it and upload it again"
    raise UnreadableVoice(f"the stored voice {filename} {problem}")


def peek(head: bytes, size: int) -> StoredVoice | None:
    """The metadata in the first bytes of a file of `size` bytes, or None if it takes `unpack`.

    zipfile starts from a file's end, which costs several requests to an object store.
    """
    with suppress(*MALFORMED):
        checksum, length = LOCAL_HEADER.unpack_from(head)
        text = head[LOCAL_HEADER.size + len(METADATA) :][:length]
        if zlib.crc32(text) == checksum and (fields := json.loads(text))["version"] == VERSION:
            voice = StoredVoice(**fields)
            if size == ZIP_OVERHEAD + length + voice.file_size:
                return voice
    return None
