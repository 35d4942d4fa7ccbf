# Holds the head's state, so that the workers go on serving while the head restarts.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: omni-ray-redis
spec:
  serviceName: omni-ray-redis
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}  # the namespace stays
  selector:
    matchLabels: {app: omni-ray-redis}
  template:
    metadata:
      labels: {app: omni-ray-redis}
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4
          args: [--appendonly, "yes", --requirepass, $(PASSWORD)]
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: omni-ray-cluster, key: redis_password}
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: omni-ray-redis
spec:
  selector: {app: omni-ray-redis}
  ports: [{name: redis, port: 6379}]
