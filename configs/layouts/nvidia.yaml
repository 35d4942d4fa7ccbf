# As `nodes`. A stage that uses a GPU gets whole ones, on a node labelled gpu=nvidia.
extends: nodes

gpu_stages:
  encoder: &gpu
    ray_actor_options: {label_selector: {gpu: nvidia}}
    max_replicas_per_node: null  # its GPUs decide
  thinker:
    <<: *gpu
    autoscaling_config: {target_ongoing_requests: 32}
  talker:
    <<: *gpu
    autoscaling_config: {target_ongoing_requests: 16}
  vocoder: *gpu
