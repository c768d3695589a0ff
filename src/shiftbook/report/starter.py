"""The settings file that `init` writes."""

import json

from shiftbook.model.aws import LoadBalancer
from shiftbook.model.snapshot import Snapshot
from shiftbook.settings import Settings

_SUGGESTIONS = """\
# With an outcome alarm, `onboard` configures practice runs, and ARC then shifts the cluster weekly.
# [[alarms]]
# name = "an-alarm-that-exists"
# role = "outcome"

# [practice]
# allowed_windows = ["Tue:09:00-Tue:15:00"]
# autoshift = false

# [drill]
# duration = "10m"

# `shiftbook serve` runs a drill on this schedule, each behind an approval.
# [schedules]
# drill = "0 10 * * 2"
# timezone = "UTC"

# A workload with two or more replicas must keep one Ready pod outside the zone. List any that differ.
# [workloads."namespace/name"]
# minimum = 2
"""


def starter_settings(snapshot: Snapshot, balancers: list[LoadBalancer], settings: Settings) -> str:
    cluster, karpenter = snapshot.cluster, snapshot.karpenter
    lines = [
        "version = 1",
        *_assign(cluster=cluster.name, region=cluster.region, account=cluster.account, cluster_arn=cluster.arn),
    ]
    if balancers:
        lines += ["", "# The cluster's load balancers. Opt in only those that serve no other cluster."]
        lines += [f"# {line}" for line in _assign(load_balancers=[balancer.name for balancer in balancers])]
    lines += ["", "[zones]", *_assign(**{zone.name: zone.id for zone in snapshot.zones})]
    if settings.kubernetes.context:
        lines += ["", "[kubernetes]", *_assign(**settings.kubernetes.model_dump())]
    if karpenter:
        found = f"{karpenter.deployment}, version {karpenter.version or 'unknown'}, setting {karpenter.setting}"
        lines += ["", f"[karpenter]  # {found}", *_assign(**settings.karpenter.model_dump(exclude_none=True))]
    return "\n".join([*lines, "", _SUGGESTIONS])


def _assign(**values: object) -> list[str]:
    # JSON's strings, lists and booleans are valid TOML.
    return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]
