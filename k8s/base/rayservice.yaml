apiVersion: ray.io/v1
kind: RayService
metadata:
  name: omni-ray
spec:
  upgradeStrategy: {type: NewCluster}
  # How long a replaced cluster stays for its live calls. One from a failed rollout keeps its GPUs
  # just as long, and the next rollout may be waiting for them.
  rayClusterDeletionDelaySeconds: 300
  excludeHeadPodFromServeSvc: true
  serveService:
    spec:
      ports:
        # Every pod has a proxy, but only gateways have a port of this name.
        # A stage's pod then carries no client's connection, and can die without cutting one.
        - {name: serve, port: 8000, targetPort: gateway}
  rayClusterConfig:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
      securityContext: &unprivileged
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
    authOptions: {mode: token, secretName: omni-ray-cluster}
    gcsFaultToleranceOptions:
      redisAddress: omni-ray-redis:6379
      redisPassword:
        valueFrom:
          secretKeyRef: {name: omni-ray-cluster, key: redis_password}

    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        metadata: &metadata
          labels: {app.kubernetes.io/part-of: omni-ray}
        spec: &pod
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          volumes:
            - {name: models, persistentVolumeClaim: {claimName: omni-ray-models}}
            - {name: voices, persistentVolumeClaim: {claimName: omni-ray-voices}}
            - {name: shared-mem, emptyDir: {medium: Memory}}  # Ray's object store, and vLLM
            - {name: keys, secret: {secretName: omni-ray-keys, optional: true}}
          containers:
            - &container
              name: ray
              image: omni-ray
              securityContext: *unprivileged
              env:
                - {name: HF_HOME, value: /data/models}
                - {name: OMNI_RAY_CACHE, value: /data/models/omni-ray}
                - {name: OMNI_RAY_VOICE_STORE, value: /data/voices}
                # On SIGTERM, Ray drains the node for this long. Keep it below the grace period.
                - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "110"}
                - name: HF_TOKEN
                  valueFrom:
                    secretKeyRef: {name: omni-ray-hub, key: token, optional: true}
                - name: OMNI_RAY_API_KEYS
                  valueFrom:
                    secretKeyRef: {name: omni-ray-api, key: keys, optional: true}
                - {name: OMNI_RAY_API_KEYS_FILE, value: /etc/omni-ray/keys.yaml}
                - name: OMNI_RAY_SECRET
                  valueFrom:
                    secretKeyRef: {name: omni-ray-api, key: signing_key}
              volumeMounts:
                - {name: models, mountPath: /data/models}
                - {name: voices, mountPath: /data/voices}
                - {name: shared-mem, mountPath: /dev/shm}
                - {name: keys, mountPath: /etc/omni-ray, readOnly: true}  # a subPath would miss edits
              resources:
                requests: {cpu: "1", memory: 4Gi}
                limits: {cpu: "2", memory: 4Gi}

    # KubeRay does not pass an edit of `minReplicas` or `maxReplicas` on to a live cluster. So each
    # `maxReplicas` is out of the way, and the Serve config's `max_replicas` is the limit.
    workerGroupSpecs:
      - groupName: gateway
        labels: {stage: gateway}
        replicas: 2
        minReplicas: 2
        maxReplicas: 1000
        rayStartParams: {num-cpus: "1"}  # so that each pod takes one
        template:
          metadata: *metadata
          spec:
            <<: *pod
            terminationGracePeriodSeconds: 120
            topologySpreadConstraints:
              - maxSkew: 1
                topologyKey: kubernetes.io/hostname
                whenUnsatisfiable: ScheduleAnyway
                labelSelector:
                  matchLabels: {ray.io/group: gateway}
            containers:
              - <<: *container
                ports: [{name: gateway, containerPort: 8000}]
                # The RayService is Ready while any worker is, and KubeRay's own probe asks only the
                # pod's proxy. So every worker also asks a gateway, through that proxy.
                readinessProbe: &reaches_a_gateway
                  exec:
                    command:
                      - bash
                      - -c
                      - >-
                        get() { wget --no-proxy --tries 1 -T 3 -q -O /dev/null "http://127.0.0.1:8000$1"; };
                        get /-/healthz && get /
                  periodSeconds: 5
                  timeoutSeconds: 7
                  failureThreshold: 2
      # Overlays patch the four stages by their place in this list.
      - &stage
        groupName: encoder
        labels: {stage: encoder}
        replicas: 1
        minReplicas: 1
        maxReplicas: 1000
        rayStartParams: {}
        template:
          metadata: *metadata
          spec:
            <<: *pod
            terminationGracePeriodSeconds: 120
            containers:
              - <<: *container
                readinessProbe: *reaches_a_gateway
                resources:
                  requests: {cpu: "4", memory: 6Gi}
                  limits: {cpu: "4", memory: 6Gi}
      - {<<: *stage, groupName: thinker, labels: {stage: thinker}}
      - {<<: *stage, groupName: talker, labels: {stage: talker}}
      - {<<: *stage, groupName: vocoder, labels: {stage: vocoder}}
