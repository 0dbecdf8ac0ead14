"""The manifests, as the API server judges them. Every other cluster test shows that these rights suffice."""

import json

import pytest
import yaml

from tests.support.cluster import MANIFESTS, kubectl


@pytest.mark.threat("cluster-takeover")
def test_the_services_account_may_only_run_sandboxes(namespace):
    def rights(where):
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectRulesReview",
            "spec": {"namespace": where},
        }
        path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        reply = kubectl("create", "--raw", path, "--filename", "-", stdin=json.dumps(review), as_service=True)
        rules = json.loads(reply.stdout)["status"]["resourceRules"]
        # Every account has a few in other groups, such as asking this very question.
        return {name: set(rule["verbs"]) for rule in rules if "" in rule["apiGroups"] for name in rule["resources"]}

    assert rights(namespace) == {"pods": {"create", "get", "list", "delete"}, "pods/exec": {"get", "create"}}
    assert rights("kube-system") == {}
    kubectl("get", "pods", as_service=True)
    for forbidden in (["get", "secrets"], ["get", "nodes"], ["delete", "networkpolicy", "deny-all"]):
        assert "Forbidden" in kubectl(*forbidden, as_service=True, check=False).stderr


def test_sandboxes_are_denied_all_traffic():
    policy = json.loads(kubectl("get", "networkpolicy", "deny-all", "--output", "json").stdout)
    assert policy["spec"] == {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}


def test_the_server_takes_every_manifest_and_the_service_is_restricted():
    """A dry run in the tests' namespace, which warns of any workload that is not restricted."""
    warned = []
    for manifest in yaml.safe_load_all(kubectl("kustomize", MANIFESTS).stdout):
        manifest["metadata"] = {"name": f"{manifest['metadata']['name']}-trial"}
        reply = kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", stdin=json.dumps(manifest))
        warned += [manifest["kind"]] * ("PodSecurity" in reply.stderr)
    assert warned == ["DaemonSet"]
