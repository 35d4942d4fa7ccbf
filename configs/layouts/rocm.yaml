# As `nvidia`, on nodes labelled gpu=rocm.
extends: nvidia

gpu_stages:
  encoder: &rocm {ray_actor_options: {label_selector: {gpu: rocm}}}
  thinker: *rocm
  talker: *rocm
  vocoder: *rocm
