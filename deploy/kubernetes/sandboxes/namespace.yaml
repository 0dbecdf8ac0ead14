apiVersion: v1
kind: Namespace
metadata:
  name: browser-runner-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Sandboxes run as this account, which has no rights. Give it the `imagePullSecrets` of a private registry.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: default
  namespace: browser-runner-sandboxes
automountServiceAccountToken: false
