# Every pod mounts both, so the storage class must allow ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: omni-ray-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: omni-ray-voices
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 5Gi}
