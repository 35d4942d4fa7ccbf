# Each stage on nodes of its own, labelled stage=NAME, and scaled by its own backlog.
# Use it as `omni-ray serve CONFIG --layout nodes --address auto`. See docs/deployment.md.
serve:
  http_options: {host: 0.0.0.0}
  controller_options:
    runtime_env:
      env_vars:
        # A frozen replica would otherwise keep its GPU while Serve waits for it to drain.
        RAY_SERVE_FORCE_STOP_UNHEALTHY_REPLICAS: "1"

application:
  args:
    limits: {start_tries: 3}  # a node or a download can fail once

gateway:
  ray_actor_options: {num_cpus: 1, label_selector: {stage: gateway}}
  num_replicas: auto
  autoscaling_config: {min_replicas: 2, max_replicas: 8, target_ongoing_requests: 16}

stages:
  encoder: &stage
    ray_actor_options: {num_cpus: 0, label_selector: {stage: encoder}}
    max_replicas_per_node: 1  # it uses all of the node's cores
    num_replicas: auto
    autoscaling_config: &scaling
      policy: {policy_function: "deployments.scaling:by_backlog"}
      min_replicas: 1  # 2 keeps a spare
      max_replicas: 4
      target_ongoing_requests: 2  # jobs in hand
      look_back_period_s: 20
      upscale_delay_s: 10
      downscale_delay_s: 300
  thinker:
    <<: *stage
    ray_actor_options: {num_cpus: 0, label_selector: {stage: thinker}}
    autoscaling_config: {<<: *scaling, target_ongoing_requests: 8}
  talker:
    <<: *stage
    ray_actor_options: {num_cpus: 0, label_selector: {stage: talker}}
  vocoder:
    <<: *stage
    ray_actor_options: {num_cpus: 0, label_selector: {stage: vocoder}}
    autoscaling_config: {<<: *scaling, target_ongoing_requests: 3}
