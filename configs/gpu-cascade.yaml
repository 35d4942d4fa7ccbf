# Qwen3-ASR and a chat LLM on one GPU of 32 GB or more, and Piper on the CPU. Needs omni-ray[vllm].
http_options:
  host: 127.0.0.1
  port: 8000

applications:
  - name: omni
    import_path: deployments.app:build
    args:
      asr: Qwen/Qwen3-ASR-1.7B
      llm: Qwen/Qwen3-4B
      tts: rhasspy/piper-voices
    deployments:
      - {name: encoder, ray_actor_options: {num_cpus: 0, num_gpus: 0.1}}
      - {name: thinker, ray_actor_options: {num_cpus: 0, num_gpus: 0.9}}
    runtime_env:
      env_vars:
        # Nothing blocks our event loops, so Serve's extra threads only add latency.
        RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: "0"
        RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP: "0"
        RAY_SERVE_METRICS_EXPORT_INTERVAL_MS: "1000"
