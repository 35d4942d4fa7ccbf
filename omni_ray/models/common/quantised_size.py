"""The size of quantised weights, from a checkpoint's `quantization_config`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

BITS = {"fp8": 8, "fbgemm_fp8": 8, "mxfp4": 4, "nvfp4": 4, "bitsandbytes": 4}
# Each method has its own key for the modules that it leaves alone.
SKIP_KEYS = (
    "modules_to_not_convert",
    "ignore",
    "ignored_layers",
    "llm_int8_skip_modules",
    "exclude_modules",
)
NEVER_QUANTISED = ("embed_tokens", "lm_head", "gate", "router")


@dataclass(frozen=True)
class QuantisedSize:
    bits: float  # for each weight, with its part of the scales
    skipped: tuple[str, ...] = NEVER_QUANTISED

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "QuantisedSize | None":
        """None for a method whose size we do not know."""
        groups = (config.get("config_groups") or {}).values()  # compressed-tensors
        widths = [group["weights"]["num_bits"] for group in groups if group.get("weights")]
        method = str(config.get("quant_algo") or config.get("quant_method")).lower()
        bits = 8 if config.get("load_in_8bit") else config.get("bits") or BITS.get(method)
        if not (bits := max(widths, default=bits)):
            return None
        skipped = [name for key in SKIP_KEYS for name in config.get(key) or ()]
        return cls.with_scales(bits, (*NEVER_QUANTISED, *skipped))

    @classmethod
    def with_scales(cls, bits: int, skipped: tuple[str, ...] = NEVER_QUANTISED) -> "QuantisedSize":
        """Under 8 bits, the blocks are small enough for their scales to count."""
        return cls(bits if bits >= 8 else bits + 0.5, skipped)

    def bytes_of(self, name: str, dimensions: int) -> float | None:
        """The bytes for each number of a parameter, or None if it is not quantised."""
        if dimensions < 2 or any(_matches(name, pattern) for pattern in self.skipped):
            return None
        return self.bits / 8


def _matches(parameter: str, pattern: str) -> bool:
    if pattern.startswith("re:"):
        return bool(re.match(pattern[3:], parameter.rpartition(".")[0]))
    return fnmatch(f".{parameter}", f"*.{pattern}.*")
