# Written by `make k8s` from configs/qwen3-omni.yaml and configs/layouts/nvidia.yaml. Edit those.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: omni-ray-gateway
  namespace: omni-ray
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/part-of: omni-ray, ray.io/group: gateway}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: omni-ray-encoder
  namespace: omni-ray
spec:
  minAvailable: 0
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/part-of: omni-ray, ray.io/group: encoder}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: omni-ray-thinker
  namespace: omni-ray
spec:
  minAvailable: 0
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/part-of: omni-ray, ray.io/group: thinker}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: omni-ray-talker
  namespace: omni-ray
spec:
  minAvailable: 0
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/part-of: omni-ray, ray.io/group: talker}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: omni-ray-vocoder
  namespace: omni-ray
spec:
  minAvailable: 0
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/part-of: omni-ray, ray.io/group: vocoder}
