"""What FIS says of a power interruption, and the names by which FIS knows its parts."""

from datetime import datetime

from msgspec import Struct

STOP_INSTANCES = "aws:ec2:stop-instances"
REFUSE_ROLE_LAUNCHES = "aws:ec2:api-insufficient-instance-capacity-error"
REFUSE_GROUP_LAUNCHES = "aws:ec2:asg-insufficient-instance-capacity-error"
CUT_SUBNETS = "aws:network:disrupt-connectivity"
FAIL_OVER_DATABASES = "aws:rds:failover-db-cluster"
INTERRUPT_CACHE = "aws:elasticache:replicationgroup-interrupt-az-power"

CLUSTER_TAG = "shiftbook/cluster"
CACHE_TAG = "shiftbook/cache-group"  # its value is the group's own name


def power_tags(cluster: str, attempt: str) -> dict[str, str]:
    """Returns the tags of an interruption's template and experiment."""
    return {CLUSTER_TAG: cluster, "shiftbook/power": attempt}


class ActionResult(Struct):
    """One action of the experiment."""

    name: str  # in the template
    action: str  # FIS's id for it, such as aws:ec2:stop-instances
    what: str  # for people, such as "Stop 3 instances"
    status: str  # as FIS gives it, such as running, completed, stopped, skipped or failed
    reason: str = ""
    started: datetime | None = None
    targets: list[str] = []  # ARNs

    @property
    def has_acted(self) -> bool:
        return self.started is not None and self.status in ("running", "completed", "stopping", "stopped")


class PowerResult(Struct):
    experiment: str  # FIS's id for it
    status: str
    reason: str
    actions: list[ActionResult]

    @property
    def cut_at(self) -> datetime | None:
        """Returns when FIS began to stop the instances, or None if it has not."""
        stops = (one for one in self.actions if one.action == STOP_INSTANCES and one.has_acted)
        return min((one.started for one in stops if one.started), default=None)

    @property
    def subnets(self) -> list[str]:
        return [arn.rpartition("/")[2] for one in self.actions if one.action == CUT_SUBNETS for arn in one.targets]

    @property
    def instances(self) -> list[str]:
        """Returns the ids of the instances that FIS may have stopped. An action that failed may have stopped some."""
        stops = (one for one in self.actions if one.action == STOP_INSTANCES)
        begun = (one for one in stops if one.started or one.status not in ("pending", "cancelled", "skipped"))
        return [arn.rpartition("/")[2] for one in begun for arn in one.targets]
