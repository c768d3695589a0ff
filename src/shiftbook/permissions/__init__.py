"""The IAM policy and the Kubernetes RBAC that each role needs, derived from the kinds of change."""
