"""What b299fd4 released. The lists beside this file were read from that commit."""

import warnings
from pathlib import Path

from omni_ray import compat


def listed(file):
    lines = Path(__file__).with_name(file).read_text().splitlines()
    return {first: rest for first, *rest in map(str.split, lines)}


NAMES, SIGNATURES = listed("released_names.txt"), listed("released_signatures.txt")
KEPT = {name.partition(":")[0] for name in SIGNATURES}


def check_names(module):
    """Each name imports. It warns if it has moved, unless its module is public API."""
    for name in NAMES[module]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            exec(f"from {module} import {name}", {})
        ours = [it for it in caught if str(it.message).startswith(f"{module}.{name} is deprecated")]
        moved = module in compat.MODULES or name in compat.NAMES.get(module, ())
        assert bool(ours) == (moved and module not in KEPT), name
        assert all((it.category, it.filename) == (DeprecationWarning, "<string>") for it in ours)
