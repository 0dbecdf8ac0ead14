"""Sandboxes as Kubernetes Pods."""
