apiVersion: v1
kind: Namespace
metadata:
  name: omni-ray
  labels:
    pod-security.kubernetes.io/enforce: restricted
