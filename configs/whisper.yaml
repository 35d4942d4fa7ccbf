# Whisper large-v3-turbo on one GPU, NVIDIA or ROCm. Without `deployments`, it runs on the CPU.
http_options:
  host: 127.0.0.1
  port: 8000

applications:
  - name: omni
    import_path: deployments.app:build
    args:
      asr: openai/whisper-large-v3-turbo
    deployments:
      - {name: encoder, ray_actor_options: {num_cpus: 0, num_gpus: 0.5}}
      - {name: thinker, ray_actor_options: {num_cpus: 0, num_gpus: 0.5}}
    runtime_env:
      env_vars:
        # Nothing blocks our event loops, so Serve's extra threads only add latency.
        RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: "0"
        RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP: "0"
        RAY_SERVE_METRICS_EXPORT_INTERVAL_MS: "1000"
