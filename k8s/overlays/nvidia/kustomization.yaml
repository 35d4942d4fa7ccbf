apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base, disruption-budgets.yaml]
images:
  - {name: omni-ray, newTag: nvidia}  # add newName, for your registry
patches:
  - path: serve-config.yaml
  - {path: gpus.yaml, target: {kind: RayService}}
