# Written by `make k8s` from configs/qwen3-omni.yaml and configs/layouts/nvidia.yaml. Edit those.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: omni-ray
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
    applications:
    - name: omni
      import_path: deployments.app:build
      args:
        omni: Qwen/Qwen3-Omni-30B-A3B-Instruct
        limits:
          start_tries: 3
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
          num_gpus: 1
          label_selector:
            stage: encoder
            gpu: nvidia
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
          num_gpus: 1
          label_selector:
            stage: thinker
            gpu: nvidia
        num_replicas: auto
        autoscaling_config:
          policy:
            policy_function: deployments.scaling:by_backlog
          min_replicas: 1
          max_replicas: 4
          target_ongoing_requests: 32
          look_back_period_s: 20
          upscale_delay_s: 10
          downscale_delay_s: 300
      - name: talker
        ray_actor_options:
          num_cpus: 0
          num_gpus: 1
          label_selector:
            stage: talker
            gpu: nvidia
        num_replicas: auto
        autoscaling_config:
          policy:
            policy_function: deployments.scaling:by_backlog
          min_replicas: 1
          max_replicas: 4
          target_ongoing_requests: 16
          look_back_period_s: 20
          upscale_delay_s: 10
          downscale_delay_s: 300
      - name: vocoder
        ray_actor_options:
          num_cpus: 0
          num_gpus: 1
          label_selector:
            stage: vocoder
            gpu: nvidia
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
      runtime_env:
        env_vars:
          RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD: '0'
          RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP: '0'
          RAY_SERVE_METRICS_EXPORT_INTERVAL_MS: '1000'
    controller_options:
      runtime_env:
        env_vars:
          RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS: '1'
          RAY_SERVE_PROXY_HEALTH_CHECK_PERIOD_S: '0.5'
          RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S: '20'
          RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: deployments.proxy_middleware.middleware
