"""The settings file that `init` writes."""

from shiftbook.model.shiftables import ALL, SHIFTABLE_KINDS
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


def starter_settings(snapshot: Snapshot, settings: Settings) -> str:
    """In a fleet, only the lines for the cluster's own table."""
    cluster, karpenter = snapshot.cluster, snapshot.karpenter
    table = f"clusters.{toml_key(settings.name or '')}." if settings.clusters else ""
    found = {"cluster": cluster.name, "region": cluster.region, "account": cluster.account, "cluster_arn": cluster.arn}
    access = settings.model_dump(include={"profile", "role_arn", "external_id"}, exclude_none=True)
    lines = [f"[{table.rstrip('.')}]" if table else "version = 1", *assignments(found | access)]
    lines += _other_resources(snapshot, settings)
    lines += ["", f"[{table}zones]", *assignments({zone.name: zone.id for zone in snapshot.zones})]
    if table:
        return "\n".join([*lines, ""])
    if settings.kubernetes.context:
        lines += ["", "[kubernetes]", *assignments(settings.kubernetes.model_dump())]
    if karpenter:
        seen = f"{karpenter.deployment}, version {karpenter.version or 'unknown'}, setting {karpenter.setting}"
        lines += ["", f"[karpenter]  # {seen}", *assignments(settings.karpenter.model_dump(exclude_none=True))]
    return "\n".join([*lines, "", _SUGGESTIONS])


def _other_resources(snapshot: Snapshot, settings: Settings) -> list[str]:
    """Keeps what the present settings choose, since the snapshot was taken with those."""
    chosen = settings.model_dump(include={"never_shift", *(k.setting for k in SHIFTABLE_KINDS)}, exclude_unset=True)
    listed = {text for kind in SHIFTABLE_KINDS for text in settings.listed(kind)}
    owned = [other.arn for other in snapshot.shiftables if not {ALL, other.name, other.arn} & listed]
    lines = [
        "",
        "# The load balancers and Auto Scaling groups that are tagged as this cluster's own. They are shifted too.",
        "# They are stored so that an incident needs only ARC. Those that are created later are found too.",
        *assignments({"cluster_resources": owned}),
        "# To leave one in the zone, name it in never_shift. To shift none at all, set load_balancers = [].",
        *assignments(chosen),
    ]
    for kind in SHIFTABLE_KINDS:
        if unlisted := [other.name for other in snapshot.other_resources if other.kind is kind and other.unlisted]:
            lines += [
                f"# These {kind.noun}s are not tagged as this cluster's own, so they may serve other clusters too.",
                f"# List each one in {kind.setting} to shift it, or else in never_shift.",
                f"# {assignments({kind.setting: unlisted})[0]}",
            ]
    return lines
