# What outlives the service: the namespace, with its Secrets, and the users' stored voices.
# Apply it first, with `kubectl apply -f`. No overlay includes it.
apiVersion: v1
kind: Namespace
metadata:
  name: omni-ray
  labels:
    pod-security.kubernetes.io/enforce: restricted
  annotations:  # nor may Argo CD or Flux remove it
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: omni-ray-voices
  namespace: omni-ray
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 5Gi}
