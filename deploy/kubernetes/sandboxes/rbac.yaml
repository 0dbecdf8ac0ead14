apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: run-sandboxes
  namespace: browser-runner-sandboxes
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  # An exec over a WebSocket is a `get`. Newer API servers ask for `create` as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: run-sandboxes
  namespace: browser-runner-sandboxes
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: run-sandboxes
subjects:
  - kind: ServiceAccount
    name: runner
    namespace: browser-runner
