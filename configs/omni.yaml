# Whisper, a small chat LLM and Piper, on a CPU. See docs/configuration.md.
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
      # For `serve run`. `omni-ray serve` gives every config these: see docs/operations.md.
      RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S: "0.5"
      RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S: "20"
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: deployments.proxy_middleware.middleware

applications:
  - name: omni
    import_path: deployments.app:build
    args:
      asr: openai/whisper-base
      llm: HuggingFaceTB/SmolLM2-135M-Instruct
      tts:
        model: rhasspy/piper-voices
        voices: [en_US-ljspeech-medium, en_US-john-medium]
      idle_prompt: Are you still there?  # this LLM is too small to word it
    runtime_env:
      env_vars:
        # Nothing blocks our event loops, so Serve's extra threads only add latency.
        RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: "0"
        RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP: "0"
        RAY_SERVE_METRICS_EXPORT_INTERVAL_MS: "1000"
