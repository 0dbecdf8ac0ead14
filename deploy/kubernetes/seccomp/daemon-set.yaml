apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: seccomp
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: browser-runner-seccomp}
  template:
    metadata:
      labels: {app.kubernetes.io/name: browser-runner-seccomp}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: profiles
          hostPath: {path: /var/lib/kubelet/seccomp/browser-runner, type: DirectoryOrCreate}
      # The service's image holds the profile that the service will ask for, so the two cannot differ.
      initContainers:
        - name: install
          image: browser-runner-service
          imagePullPolicy: IfNotPresent
          args: [image, seccomp, /seccomp]
          volumeMounts:
            - {name: profiles, mountPath: /seccomp/browser-runner}
          securityContext:
            runAsUser: 0 # The folder is root's. No capability is needed.
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: idle
          image: browser-runner-service
          imagePullPolicy: IfNotPresent
          command: [sleep, infinity]
          resources:
            requests: {cpu: 1m, memory: 8Mi}
            limits: {memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
