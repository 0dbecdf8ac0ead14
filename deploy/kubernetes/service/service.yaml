apiVersion: v1
kind: Service
metadata:
  name: runner
spec:
  selector: {app.kubernetes.io/name: browser-runner}
  ports:
    - {name: http, port: 8420, targetPort: http}
  # A run's files, events and browser are on the replica that started it.
  sessionAffinity: ClientIP
