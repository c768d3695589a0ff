"""What Shiftbook takes to be true of AWS without having seen it. As a program, it prints the docs' table."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from shiftbook.changes.comments import drill_comment
from shiftbook.model.health import cordoned_zones
from shiftbook.model.kube import Node

Evidence = Literal["agrees", "disagrees", "both", "none seen", "needs a drill"]


class Seen(NamedTuple):
    answers: dict[str, list[Any]]  # by operation
    nodes: list[Node]

    def items(self, operation: str, key: str) -> list[Any]:
        return [item for answer in self.answers.get(operation, ()) for item in answer.get(key, ())]


class Assumption(NamedTuple):
    id: str
    text: str
    if_wrong: str
    observe: Callable[[Seen], Iterable[bool]] | None = None  # gives whether each relevant case agrees

    def evidence(self, seen: Seen) -> Evidence:
        if not self.observe:
            return "needs a drill"
        cases = set(self.observe(seen))
        return "both" if len(cases) > 1 else "agrees" if True in cases else "disagrees" if cases else "none seen"


def _autoshift_unlisted(seen: Seen) -> Iterable[bool]:
    if any(shift.get("shiftType") == "ZONAL_AUTOSHIFT" for shift in seen.items("ListZonalShifts", "items")):
        return [False]
    return [True for _ in seen.items("GetManagedResource", "autoshifts")]


def _practice_comment(seen: Seen) -> Iterable[bool]:
    """Returns True for each practice run with a drill's comment.

    Any other may be ARC's weekly one, so none disagrees.
    """
    runs = (shift for shift in seen.items("ListZonalShifts", "items") if shift.get("shiftType") == "PRACTICE_RUN")
    return [True for run in runs if run.get("comment", "").startswith(drill_comment(""))]


def _unregistered(seen: Seen) -> Iterable[bool]:
    errors = [answer["Error"] for answer in seen.answers.get("GetManagedResource", ()) if "Error" in answer]
    codes = [error.get("Code") for error in errors if "not authorized" not in error.get("Message", "")]
    return [code in ("AccessDeniedException", "ResourceNotFoundException") for code in codes if "Thrott" not in code]


def _zones_listed(seen: Seen) -> Iterable[bool]:
    return [bool(found.get("availabilityZones")) for found in seen.items("ListManagedResources", "items")]


def _taint(seen: Seen) -> Iterable[bool]:
    cluster = [answer for answer in seen.answers.get("GetManagedResource", ()) if ":eks:" in answer.get("arn", "")]
    is_shifted = any(answer.get("zonalShifts") or answer.get("autoshifts") for answer in cluster)
    zones = cordoned_zones(seen.nodes) if is_shifted else []
    return [node.impaired for node in seen.nodes if node.zone in zones and node.cordoned]


def _override(seen: Seen) -> Iterable[bool]:
    return ["AdministrativeOverride" in one for one in seen.items("DescribeTargetHealth", "TargetHealthDescriptions")]


ASSUMPTIONS = [
    Assumption(
        "autoshift-unlisted",
        "`ListZonalShifts` leaves autoshifts out, and they have no id",
        "Nothing: both forms are read and tested",
        _autoshift_unlisted,
    ),
    Assumption(
        "practice-comment",
        "ARC keeps the comment of a practice run that a drill starts",
        "The journal has its id. One whose start got no reply, or whose journal is lost, runs its 30 minutes",
        _practice_comment,
    ),
    Assumption(
        "unregistered",
        'ARC answers 403 or 404 for an unregistered resource, and only IAM\'s own refusals say "not authorized"',
        "An unregistered cluster is reported as a denial, or a denial as an unregistered cluster",
        _unregistered,
    ),
    Assumption(
        "zones-listed",
        "`ListManagedResources` gives each load balancer's and group's zones, by name or by id",
        "An incident shifts them after the cluster, and not before it",
        _zones_listed,
    ),
    Assumption(
        "cordon-taint",
        "EKS's cordon comes with the taint `eks-arc-zonal-shift/impaired-zone`",
        "A zone counts as away when most of its nodes are cordoned. For two hours after a shift, that may be by you",
        _taint,
    ),
    Assumption(
        "target-override",
        "Target health shows a load balancer's shift as an administrative override",
        "A drill's check of that load balancer is unknown, which gives exit code 3. For an NLB it may fail",
        _override,
    ),
    Assumption(
        "cordon-lag",
        "EKS cordons within `timing.cordon_lag` of a shift's start, or not at all",
        "After an early cancel, the descheduler is resumed and the run ends while a cordon is still to come",
    ),
    Assumption(
        "uncordon-all",
        "The end of a shift uncordons nodes that a person had cordoned",
        "Nothing: they are cordoned again only if they are open",
    ),
    Assumption(
        "groups-apart",
        "The cluster's shift does not steer self-managed Auto Scaling groups",
        "`group-launches-in-zone` is a false alarm, and their own shift is idle",
    ),
    Assumption(
        "nlb-conditions",
        "Only a target group with cross-zone off keeps a cross-zone NLB from being registered",
        "The plan has warned of the others. AWS refuses the step, and the onboarding is undone",
    ),
    Assumption(
        "alarms-ok",
        "A practice run and FIS start only while their alarms are `OK`",
        "A drill is skipped that could have run",
    ),
    Assumption(
        "fis-target",
        "FIS shifts a cluster that is named by its ARN, even with autoshift off",
        "The experiment fails, and the drill puts its load balancers back and exits 3",
    ),
    Assumption(
        "power-by-arn",
        "FIS's quota on the instances that one action stops counts only those that it finds by tag, and not by ARN",
        "With over five instances in the zone, the experiment fails, and the drill shows FIS's reason",
    ),
    Assumption(
        "power-restart",
        "FIS starts the instances again when an experiment is stopped early, or when another of its actions fails",
        "The drill or `recover` names the instances that are still stopped, with the command that starts them",
    ),
    Assumption(
        "power-launches",
        "FIS refuses launches for a managed node group's Auto Scaling group, and for Karpenter's role in one zone",
        "New nodes can join the zone before the shift starts, so the drill is easier than an outage",
    ),
    Assumption(
        "power-fis-role",
        "The policy that `permissions fis` prints is enough for each action, and for its clean-up",
        "The experiment fails, and the drill shows FIS's reason. A subnet may keep FIS's network ACL",
    ),
    Assumption(
        "repair-replaced",
        "An update of a node group's repair settings replaces them",
        "A limit that was to be removed stays, and `node-repair` reports that when it reads them back",
    ),
]


def assumptions_table() -> str:
    rows = (f"| `{one.id}` | {one.text} | {one.if_wrong} |\n" for one in ASSUMPTIONS)
    return "".join(["| Id | Assumed | If that is wrong |\n|---|---|---|\n", *rows])


if __name__ == "__main__":
    print(assumptions_table(), end="")
