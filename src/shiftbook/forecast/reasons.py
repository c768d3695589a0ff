"""Why a pod does not come back."""

from typing import Literal, NamedTuple

from shiftbook.model.kube import Ref

Cause = Literal[
    # The pod has no node.
    "volume",
    "selector",
    "taints",
    "affinity",
    "anti-affinity",
    "spread",
    "port",
    "exclusive-claim",
    "room",
    "gated",
    # The pod is never created.
    "quota",
    "webhook",
    "order",
    "no-controller",
    # The pod has a node, and does not count.
    "stays",
    "stuck",
    "never-evicted",
    "lands-there",
    "unready",
    # Karpenter launches nothing for the pod.
    "limit",
    "no-pool",
    "karpenter-down",
]


class Reason(NamedTuple):
    cause: Cause
    text: str
    pods: int = 0
    about: Ref | None = None
