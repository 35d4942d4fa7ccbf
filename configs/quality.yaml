# The best models that run on a CPU: Whisper large-v3-turbo, SmolLM3-3B and Kokoro.
# See docs/performance.md for its memory and speed.
http_options:
  host: 127.0.0.1
  port: 8000

# Serve's own housekeeping would take a tenth of a small machine.
logging_config: {enable_access_log: false}
controller_options:
  runtime_env:
    env_vars:
      RAY_SERVE_CONTROL_LOOP_INTERVAL_S: "0.3"
      RAY_SERVE_METRICS_EXPORT_INTERVAL_MS: "1000"

applications:
  - name: omni
    import_path: deployments.app:build
    args:
      asr: openai/whisper-large-v3-turbo
      llm: HuggingFaceTB/SmolLM3-3B
      tts: onnx-community/Kokoro-82M-v1.0-ONNX
    runtime_env:
      env_vars:
        # Nothing blocks our event loops, so Serve's extra threads only add latency.
        RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: "0"
        RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP: "0"
        RAY_SERVE_METRICS_EXPORT_INTERVAL_MS: "1000"
