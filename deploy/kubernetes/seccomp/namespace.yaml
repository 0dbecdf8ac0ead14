# Only this level allows a hostPath volume. The service has no rights here.
apiVersion: v1
kind: Namespace
metadata:
  name: browser-runner-nodes
  labels:
    pod-security.kubernetes.io/enforce: privileged
