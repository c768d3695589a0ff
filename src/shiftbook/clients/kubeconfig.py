"""The EKS cluster that a kubeconfig context names."""

import os
import re

from kubernetes.config import ConfigException, list_kube_config_contexts
from yaml import YAMLError

# The library checks little, so a file of the wrong shape gives any of these.
BAD_KUBECONFIG = (ConfigException, YAMLError, AttributeError, OSError, RecursionError, TypeError, ValueError)
# The names that `aws eks update-kubeconfig` and eksctl give to clusters.
_NAMES = (
    r"arn:[\w-]+:eks:(?P<region>[\w-]+):\d+:cluster/(?P<name>.+)",
    r"(?P<name>.+)\.(?P<region>[\w-]+)\.eksctl\.io",
)


def eks_cluster_of(context: str | None) -> tuple[str, str] | None:
    """Returns the name and Region of the context's EKS cluster, or None if it does not name one."""
    try:
        contexts, current = list_kube_config_contexts(os.environ.get("KUBECONFIG"))
    except BAD_KUBECONFIG:
        return None  # loading it says what is wrong
    chosen = next((found for found in contexts if found["name"] == context), None) if context else current
    matches = (re.fullmatch(pattern, chosen["context"].get("cluster", "")) for pattern in _NAMES) if chosen else ()
    return next(((match["name"], match["region"]) for match in matches if match), None)
