# CosyVoice3 on one GPU. It speaks in a voice that you send or store: see docs/voices.md.
# `--layout one-gpu` fits the shares to your GPU, and so holds more streams.
http_options:
  host: 127.0.0.1
  port: 8000

applications:
  - name: omni
    import_path: deployments.app:build
    args:
      tts: FunAudioLLM/Fun-CosyVoice3-0.5B-2512
    deployments:
      - {name: encoder, ray_actor_options: {num_cpus: 0}}
      - {name: talker, ray_actor_options: {num_cpus: 0, num_gpus: 0.5}}
      - {name: vocoder, ray_actor_options: {num_cpus: 0, num_gpus: 0.5}}
    runtime_env:
      env_vars:
        # Nothing blocks our event loops, so Serve's extra threads only add latency.
        RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: "0"
        RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP: "0"
        RAY_SERVE_METRICS_EXPORT_INTERVAL_MS: "1000"
