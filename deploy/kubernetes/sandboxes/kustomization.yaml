# Where sandboxes run, and who may start them. Keep everything else out of this namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - network-policy.yaml
  - rbac.yaml
