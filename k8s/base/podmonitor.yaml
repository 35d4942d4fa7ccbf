apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: omni-ray
  labels:
    release: prometheus  # kube-prometheus-stack selects by the name of its Helm release
spec:
  selector:
    matchLabels: {app.kubernetes.io/part-of: omni-ray}
  podMetricsEndpoints:
    - port: metrics  # KubeRay adds it to every pod
      interval: 15s
      authorization:
        type: Bearer
        credentials: {name: omni-ray-cluster, key: auth_token}
