"""The settings file that `init` writes."""

from shiftbook.model.aws import LoadBalancer
from shiftbook.model.snapshot import Snapshot
from shiftbook.settings import Settings
from shiftbook.settings.writing import assignments, toml_key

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
    """In a fleet, only the lines for the cluster's own table."""
    cluster, karpenter = snapshot.cluster, snapshot.karpenter
    table = f"clusters.{toml_key(settings.name or '')}." if settings.clusters else ""
    found = {"cluster": cluster.name, "region": cluster.region, "account": cluster.account, "cluster_arn": cluster.arn}
    access = settings.model_dump(include={"profile", "role_arn", "external_id"}, exclude_none=True)
    lines = [f"[{table.rstrip('.')}]" if table else "version = 1", *assignments(found | access)]
    if balancers := [balancer for balancer in balancers if not balancer.why_never]:
        lines += ["", "# The cluster's load balancers. Opt in only those that serve no other cluster."]
        lines += [f"# {line}" for line in assignments({"load_balancers": [balancer.name for balancer in balancers]})]
    lines += ["", f"[{table}zones]", *assignments({zone.name: zone.id for zone in snapshot.zones})]
    if table:
        return "\n".join([*lines, ""])
    if settings.kubernetes.context:
        lines += ["", "[kubernetes]", *assignments(settings.kubernetes.model_dump())]
    if karpenter:
        seen = f"{karpenter.deployment}, version {karpenter.version or 'unknown'}, setting {karpenter.setting}"
        lines += ["", f"[karpenter]  # {seen}", *assignments(settings.karpenter.model_dump(exclude_none=True))]
    return "\n".join([*lines, "", _SUGGESTIONS])
