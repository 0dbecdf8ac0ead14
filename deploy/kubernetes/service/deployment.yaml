apiVersion: apps/v1
kind: Deployment
metadata:
  name: runner
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: browser-runner}
  template:
    metadata:
      labels: {app.kubernetes.io/name: browser-runner}
    spec:
      serviceAccountName: runner
      # A Service named `runner` would otherwise fill the environment with RUNNER_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90 # Above --grace, so that the replica itself removes its Pods.
      nodeSelector: {kubernetes.io/os: linux}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: browser-runner}
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: policies
          configMap: {name: policies}
        - name: key
          secret:
            secretName: runner
            items: [{key: key, path: key}]
            defaultMode: 0440
        - name: home
          emptyDir: {sizeLimit: 12Gi} # Runs' files. Above --max-disk.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
      containers:
        - name: runner
          image: browser-runner-service
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --listen=0.0.0.0:8420
            - --url=http://runner.browser-runner:8420
            - --url=http://runner.browser-runner.svc:8420
            - --url=http://runner.browser-runner.svc.cluster.local:8420
            - --policy=/etc/runner/policies/policy.toml
            - --grace=60
          envFrom:
            - configMapRef: {name: settings}
          env:
            - {name: RUNNER_KEY_FILE, value: /etc/runner/secret/key}
            - name: RUNNER_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: runner, key: database-url}
          ports:
            - {name: http, containerPort: 8420}
          volumeMounts:
            - {name: policies, mountPath: /etc/runner/policies, readOnly: true}
            - {name: key, mountPath: /etc/runner/secret, readOnly: true}
            - {name: home, mountPath: /var/lib/runner}
            - {name: tmp, mountPath: /tmp}
          # No liveness probe: a restart would end live runs, and mends neither a database nor a cluster.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 6
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
