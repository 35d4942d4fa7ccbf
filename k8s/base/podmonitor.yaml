apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: omni-ray
spec:
  selector:
    matchLabels: {app.kubernetes.io/part-of: omni-ray}
  podMetricsEndpoints:
    - port: metrics  # KubeRay adds it to every pod
      interval: 15s
      authorization:
        type: Bearer
        credentials: {name: omni-ray-cluster, key: auth_token}
