"""Keeps Ray to this machine: `python -m omni_ray.local_only serve run configs/omni.yaml`.

Left alone, Ray listens on the outer interface, reports usage, and asks cloud metadata
addresses where it runs, even with reporting off. Only a `~/ray_bootstrap_config.yaml` stops
that question, so the command gets a home folder that has one.
"""

import os
import sys
from pathlib import Path
from tempfile import gettempdir

REAL_HOME = "OMNI_RAY_REAL_HOME"
REAL_FOLDER = "OMNI_RAY_REAL_FOLDER"
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, the node's address is 127.0.0.1
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}
# Ray would start a worker for each core, which no replica can use: each has a `runtime_env`.
NO_IDLE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
# Ray would print one of any lines from two replicas that differ only in numbers, usage lines too.
EVERY_LOG_LINE = {"RAY_DEDUP_LOGS": "0"}


def environment() -> dict[str, str]:
    """This process's environment, changed for a child that starts Ray."""
    home = real_home()
    kept = {
        REAL_HOME: str(home),
        "XDG_CACHE_HOME": str(home / ".cache"),
        "PYENV_ROOT": str(home / ".pyenv"),
        "GIT_CONFIG_GLOBAL": str(home / ".gitconfig"),
    }
    if sys.platform == "linux":
        kept["PYTHONUSERBASE"] = str(home / ".local")
    kept.update(os.environ)
    try:
        # Not in OMNI_RAY_CACHE, which may be shared: Ray keeps its token in its home.
        stand_in = _make_home(Path(kept["XDG_CACHE_HOME"], "omni-ray", "home"))
    except OSError:  # a container's cache may be read-only
        stand_in = _make_home(_private_temporary_folder())
    return {**NO_IDLE_WORKERS, **EVERY_LOG_LINE, **kept, **QUIET, "HOME": str(stand_in)}


def _make_home(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return folder


def _private_temporary_folder() -> Path:
    """The same at each start, so that none is left behind."""
    folder = Path(gettempdir(), f"omni-ray-home-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise PermissionError(
            f"{folder} is another user's; set XDG_CACHE_HOME to a folder of yours"
        )
    return folder


def cache_folder() -> Path:
    if chosen := os.environ.get("OMNI_RAY_CACHE"):
        return users_path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or real_home() / ".cache", "omni-ray")


def real_home() -> Path:
    return Path(os.environ.get(REAL_HOME) or Path.home())


def users_path(path: str) -> Path:
    """A path as the user meant it, whatever home and working folder Ray was given."""
    if path == "~" or path.startswith("~/"):
        return real_home() / path[2:]
    return Path(os.environ.get(REAL_FOLDER, ""), path)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: python -m omni_ray.local_only COMMAND...")
    env = environment()
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env.get("PATH", "")])
    os.execvpe(sys.argv[1], sys.argv[1:], env)
