"""ONNX Runtime sessions that share a machine with other stages."""

from pathlib import Path

import numpy as np
import onnxruntime as ort

from omni_ray.errors import ConfigError

CUDA = "CUDAExecutionProvider"
# In order of preference. MIGraphX is last, since it compiles anew for each shape of input.
GPU_PROVIDERS: dict[str, dict[str, str]] = {
    # By default it would time every convolution algorithm for each new length, and round to TF32.
    CUDA: {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"},
    "ROCMExecutionProvider": {},
    "MIGraphXExecutionProvider": {},
}


def gpu_provider() -> str | None:
    """The GPU execution provider of the installed onnxruntime, if it has one."""
    available = ort.get_available_providers()
    return next((name for name in GPU_PROVIDERS if name in available), None)


def open_session(
    model: bytes | str, threads: int, gpu: bool = False, copied: Path | None = None
) -> ort.InferenceSession:
    """With `gpu`, the session runs on the GPU or is refused.

    `copied` is the model's file of external tensors, if that is to be deleted. By default the
    session maps a part of it, which keeps all of its disk space in use.
    """
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    # Idle threads would otherwise spin on cores that the next stage needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
    if copied:
        data = np.memmap(copied, np.uint8, "r")
        options.add_external_initializers_from_files_in_memory([copied.name], [data], [len(data)])
    if gpu:
        session = _gpu_session(model, options)
    else:
        session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    # It would keep a second copy of the weights, in case its providers are changed.
    session._model_bytes = None
    return session


def _gpu_session(model: bytes | str, options: ort.SessionOptions) -> ort.InferenceSession:
    if (provider := gpu_provider()) is None:
        raise ConfigError("this build of onnxruntime has no GPU provider")
    if provider == CUDA:
        ort.preload_dlls()  # finds the CUDA and cuDNN that pip installed for torch
    providers = [(provider, GPU_PROVIDERS[provider]), "CPUExecutionProvider"]
    session = ort.InferenceSession(model, options, providers=providers)
    # ONNX Runtime moves to the CPU by itself if a provider fails, at the start or in a run.
    if provider not in session.get_providers():
        raise ConfigError(
            f"onnxruntime could not start its {provider}: check that its build matches the GPU's "
            "driver and libraries, or remove the stage's `num_gpus`"
        )
    session.disable_fallback()
    return session
