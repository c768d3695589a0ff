"""Tells whether a kubeconfig context is an EKS cluster."""

import os
import re

from kubernetes.config import ConfigException, list_kube_config_contexts
from yaml import YAMLError

# The library checks little, so a file of the wrong shape gives any of these.
BAD_KUBECONFIG = (ConfigException, YAMLError, AttributeError, OSError, RecursionError, TypeError, ValueError)
# As `aws eks update-kubeconfig` and eksctl name them.
_NAMES = (
    r"arn:[\w-]+:eks:(?P<region>[\w-]+):\d+:cluster/(?P<name>.+)",
    r"(?P<name>.+)\.(?P<region>[\w-]+)\.eksctl\.io",
)


def eks_cluster_of(context: str | None) -> tuple[str, str] | None:
    """Its name and Region."""
    try:
        contexts, current = list_kube_config_contexts(os.environ.get("KUBECONFIG"))
    except BAD_KUBECONFIG:
        return None  # loading it says what is wrong
    chosen = next((found for found in contexts if found["name"] == context), None) if context else current
    matches = (re.fullmatch(pattern, chosen["context"].get("cluster", "")) for pattern in _NAMES) if chosen else ()
    return next(((match["name"], match["region"]) for match in matches if match), None)
