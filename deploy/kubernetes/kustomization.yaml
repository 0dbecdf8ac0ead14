# Everything: see docs/kubernetes.md. Set your two images here, or in an overlay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - sandboxes
  - seccomp
  - service
