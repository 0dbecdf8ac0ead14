apiVersion: v1
kind: Namespace
metadata:
  name: browser-runner
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Its only rights are in ../sandboxes/rbac.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: runner
