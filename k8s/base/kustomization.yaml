# Use an overlay: each adds its image and its Serve config. docs/deployment.md lists the Secrets.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: omni-ray
# Not namespace.yaml: `kubectl delete -k` would delete it, and with it the users' voices.
resources: [rayservice.yaml, redis.yaml, volumes.yaml, podmonitor.yaml]
configMapGenerator:
  - name: omni-ray-dashboard
    files: [omni-ray.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
