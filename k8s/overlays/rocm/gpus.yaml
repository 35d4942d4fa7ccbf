# The encoder's group gets a GPU, and the other stages copy its pod.
- op: replace
  path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/containers/0/resources
  value:
    requests: {cpu: "4", memory: 32Gi}
    limits: {cpu: "8", memory: 32Gi, amd.com/gpu: "1"}
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/tolerations
  value: [{key: amd.com/gpu, operator: Exists, effect: NoSchedule}]
# `video`, and `render`, whose id depends on the host: see `getent group render` there.
- {op: add, path: /spec/rayClusterConfig/workerGroupSpecs/1/template/spec/securityContext/supplementalGroups, value: [44, 109, 110]}
- {op: copy, from: /spec/rayClusterConfig/workerGroupSpecs/1/template, path: /spec/rayClusterConfig/workerGroupSpecs/2/template}
- {op: copy, from: /spec/rayClusterConfig/workerGroupSpecs/1/template, path: /spec/rayClusterConfig/workerGroupSpecs/3/template}
- {op: copy, from: /spec/rayClusterConfig/workerGroupSpecs/1/template, path: /spec/rayClusterConfig/workerGroupSpecs/4/template}
- {op: add, path: /spec/rayClusterConfig/workerGroupSpecs/1/labels/gpu, value: rocm}
- {op: add, path: /spec/rayClusterConfig/workerGroupSpecs/2/labels/gpu, value: rocm}
- {op: add, path: /spec/rayClusterConfig/workerGroupSpecs/3/labels/gpu, value: rocm}
- {op: add, path: /spec/rayClusterConfig/workerGroupSpecs/4/labels/gpu, value: rocm}
# The thinker needs a GPU of 80 GB. Add a nodeSelector for it, if your nodes differ.
- op: replace
  path: /spec/rayClusterConfig/workerGroupSpecs/2/template/spec/containers/0/resources
  value:
    requests: {cpu: "8", memory: 96Gi}
    limits: {cpu: "16", memory: 96Gi, amd.com/gpu: "1"}
