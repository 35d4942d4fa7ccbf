"""How many threads a model gets when its config does not say."""

import psutil

# These models are small: beyond this, threads only wait for one another.
MOST = 8


def default_threads(cpus: float = MOST) -> int:
    """One a physical core, within `cpus` and the cores that this process may use."""
    limits = [int(cpus), MOST]
    if psutil.LINUX:
        limits.append(len(psutil.Process().cpu_affinity()))
    # Small virtual machines show two hardware threads as one core, and gain from both.
    limits.append(max(psutil.cpu_count(logical=False) or MOST, 2))
    return max(1, min(limits))
