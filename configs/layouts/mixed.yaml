# The thinker on ROCm, for its memory. The other stages on NVIDIA, where the vocoder can be compiled.
extends: nvidia

gpu_stages:
  thinker: {ray_actor_options: {label_selector: {gpu: rocm}}}
