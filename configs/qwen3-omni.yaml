# Qwen3-Omni, one GPU a stage. Needs omni-ray[vllm], and 80 GB for the thinker: see docs/models.md.
# With fewer GPUs, add `--layout one-gpu` or `two-gpu`. `omni-ray plan` says what fits.
http_options:
  host: 127.0.0.1
  port: 8000

applications:
  - name: omni
    import_path: deployments.app:build
    args:
      omni: Qwen/Qwen3-Omni-30B-A3B-Instruct
    deployments:
      - {name: encoder, ray_actor_options: {num_cpus: 0, num_gpus: 1}}
      - {name: thinker, ray_actor_options: {num_cpus: 0, num_gpus: 1}}
      - {name: talker, ray_actor_options: {num_cpus: 0, num_gpus: 1}}
      - {name: vocoder, ray_actor_options: {num_cpus: 0, num_gpus: 1}}
    runtime_env:
      env_vars:
        # Nothing blocks our event loops, so Serve's extra threads only add latency.
        RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: "0"
        RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP: "0"
        RAY_SERVE_METRICS_EXPORT_INTERVAL_MS: "1000"
