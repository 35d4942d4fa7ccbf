"""The public name of the voice store, which is in `omni_ray.voices.store`."""

from omni_ray.voices.store import LONGEST_NAME, SUFFIX, VERSION, StoredVoice, VoiceStore, check_name

__all__ = ["LONGEST_NAME", "SUFFIX", "VERSION", "StoredVoice", "VoiceStore", "check_name"]
