"""What FIS says of a power interruption."""

from datetime import datetime

from msgspec import Struct


class ActionResult(Struct):
    """One action of the experiment."""

    name: str  # in the template
    action: str  # FIS's id for it, such as aws:ec2:stop-instances
    what: str  # for people, such as "Stop 3 instances"
    status: str  # as FIS gives it, such as running, completed, stopped, skipped or failed
    reason: str = ""
    started: datetime | None = None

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
        stops = (one for one in self.actions if one.action == "aws:ec2:stop-instances" and one.has_acted)
        return min((one.started for one in stops if one.started), default=None)
