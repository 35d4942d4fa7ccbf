# Written by `make k8s` from configs/omni.yaml and configs/layouts/nodes.yaml. Edit those.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: omni-ray
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
    logging_config:
      enable_access_log: false
    controller_options:
      runtime_env:
        env_vars:
          RAY_SERVE_CONTROL_LOOP_INTERVAL_S: '0.3'
          RAY_SERVE_METRICS_EXPORT_INTERVAL_MS: '1000'
          RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S: '0.5'
          RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S: '20'
          RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: deployments.proxy_middleware.middleware
          RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS: '1'
    applications:
    - name: omni
      import_path: deployments.app:build
      args:
        asr: openai/whisper-base
        llm: HuggingFaceTB/SmolLM2-135M-Instruct
        tts:
          model: rhasspy/piper-voices
          voices:
          - en_US-ljspeech-medium
          - en_US-john-medium
        idle_prompt: Are you still there?
        limits:
          start_tries: 3
      runtime_env:
        env_vars:
          RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: '0'
          RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP: '0'
          RAY_SERVE_METRICS_EXPORT_INTERVAL_MS: '1000'
      deployments:
      - name: gateway
        ray_actor_options:
          num_cpus: 1
          label_selector:
            stage: gateway
        num_replicas: auto
        autoscaling_config:
          min_replicas: 2
          max_replicas: 8
          target_ongoing_requests: 16
      - name: encoder
        ray_actor_options:
          num_cpus: 0
          label_selector:
            stage: encoder
        max_replicas_per_node: 1
        num_replicas: auto
        autoscaling_config:
          policy:
            policy_function: deployments.scaling:by_backlog
          min_replicas: 1
          max_replicas: 4
          target_ongoing_requests: 2
          look_back_period_s: 20
          upscale_delay_s: 10
          downscale_delay_s: 300
      - name: thinker
        ray_actor_options:
          num_cpus: 0
          label_selector:
            stage: thinker
        max_replicas_per_node: 1
        num_replicas: auto
        autoscaling_config:
          policy:
            policy_function: deployments.scaling:by_backlog
          min_replicas: 1
          max_replicas: 4
          target_ongoing_requests: 8
          look_back_period_s: 20
          upscale_delay_s: 10
          downscale_delay_s: 300
      - name: talker
        ray_actor_options:
          num_cpus: 0
          label_selector:
            stage: talker
        max_replicas_per_node: 1
        num_replicas: auto
        autoscaling_config:
          policy:
            policy_function: deployments.scaling:by_backlog
          min_replicas: 1
          max_replicas: 4
          target_ongoing_requests: 2
          look_back_period_s: 20
          upscale_delay_s: 10
          downscale_delay_s: 300
      - name: vocoder
        ray_actor_options:
          num_cpus: 0
          label_selector:
            stage: vocoder
        max_replicas_per_node: 1
        num_replicas: auto
        autoscaling_config:
          policy:
            policy_function: deployments.scaling:by_backlog
          min_replicas: 1
          max_replicas: 4
          target_ongoing_requests: 3
          look_back_period_s: 20
          upscale_delay_s: 10
          downscale_delay_s: 300
