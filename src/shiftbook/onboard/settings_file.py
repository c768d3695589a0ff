"""The settings file that `init` writes."""

from shiftbook.model.shiftables import ALL, SHIFTABLE_KINDS
from shiftbook.model.snapshot import Snapshot
from shiftbook.settings import Settings
from shiftbook.settings.writing import assignments, toml_key

_RECORDS = """\

# Where drills' reports and incidents' write-ups are kept. The default is a folder on this machine.
# Use S3 to share them with your team. In a pod, Shiftbook refuses a folder that is deleted with the pod.
# records = "s3://your-bucket/shiftbook"
"""
_SUGGESTIONS = """\
[notify]
# Who is told of drills, incidents and failing zones, as Apprise URLs. They hold secrets, so prefer the variable:
#   export SHIFTBOOK_NOTIFY__URLS="pagerduty://ROUTING_KEY@API_KEY slack://TOKEN_A/TOKEN_B/TOKEN_C"
# A pager gets only trouble that needs a person now. Chat gets everything.
# `shiftbook doctor` fails while there is no URL. To go without on purpose, remove the # from the next line.
# urls = []

[hold]
# The hold is what an incident changes in the cluster, until `shiftbook incident end`.
# By default, each stateless workload that serves traffic gets as many more pods as it has in the zone.
# To choose the workloads yourself, list them. An empty list adds no pods.
# raise_floors = ["namespace/name", "namespace/*"]
# Argo CD and Flux are paused where they would revert the hold.
# pause_gitops = true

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
    lines += [] if table else _RECORDS.splitlines()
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
