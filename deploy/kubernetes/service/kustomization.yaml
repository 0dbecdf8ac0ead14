apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: browser-runner
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
# An overlay replaces the policy, and adds RUNNER_IMAGE to the settings. A change to either restarts the replicas.
configMapGenerator:
  - name: policies
    files: [policy.toml]
  - name: settings
    literals: [RUNNER_ENGINE=kubernetes]
