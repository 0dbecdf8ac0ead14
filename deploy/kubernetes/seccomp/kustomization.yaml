# Puts the sandbox's seccomp profile on every node. Leave it out if your nodes get the file in another way.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: browser-runner-nodes
resources:
  - namespace.yaml
  - daemon-set.yaml
