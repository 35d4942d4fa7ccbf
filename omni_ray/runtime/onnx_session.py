"""ONNX Runtime sessions that share a machine with other stages."""

import onnxruntime as ort


def open_session(model: bytes | str, threads: int) -> ort.InferenceSession:
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3
    # Idle threads would otherwise spin on cores that the next stage needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
