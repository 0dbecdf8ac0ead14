# A second wall: the job is in an empty network namespace already. The pipe comes through the kubelet, not this way.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: browser-runner-sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
