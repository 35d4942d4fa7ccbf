# MiniCPM-o 4.5 on one GPU of 48 GB or more. Experimental: see docs/models.md.
# `--layout one-gpu` fits the shares to your GPU, and so holds more streams.
http_options:
  host: 127.0.0.1
  port: 8000

applications:
  - name: omni
    import_path: deployments.app:build
    args:
      omni: openbmb/MiniCPM-o-4_5
    deployments:
      - {name: encoder, ray_actor_options: {num_cpus: 0, num_gpus: 0.1}}
      - {name: thinker, ray_actor_options: {num_cpus: 0, num_gpus: 0.6}}
      - {name: talker, ray_actor_options: {num_cpus: 0, num_gpus: 0.08}}
      - {name: vocoder, ray_actor_options: {num_cpus: 0, num_gpus: 0.22}}
    runtime_env:
      env_vars:
        # Nothing blocks our event loops, so Serve's extra threads only add latency.
        RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: "0"
        RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP: "0"
        RAY_SERVE_METRICS_EXPORT_INTERVAL_MS: "1000"
