# The models' cache. Every pod mounts it and the voices' claim, which is in namespace.yaml, so
# the storage class must allow ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: omni-ray-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
