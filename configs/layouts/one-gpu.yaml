# One machine with one GPU of either kind. Each fraction is also that stage's share of the memory.
# They suit Qwen3-Omni on 96 GB or more.
gpu_stages:
  encoder: {ray_actor_options: {num_gpus: 0.06}}
  thinker: {ray_actor_options: {num_gpus: 0.78}}
  talker: {ray_actor_options: {num_gpus: 0.12}}
  vocoder: {ray_actor_options: {num_gpus: 0.04}}
