"""Evidence on which zone is failing."""

from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

NODES, ERRORS, LATENCY, TARGETS = "nodes and pods", "load balancer errors", "load balancer latency", "target health"
NAT, STATUS_CHECKS, AWS_HEALTH, AUTOSHIFTS = "NAT drops", "EC2 status checks", "AWS Health", "autoshifts"


class Minute(NamedTuple):
    at: datetime
    value: float  # how many of them failed, or how long they took
    traffic: float


Minutes = dict[str, list[Minute]]  # by zone, oldest first


class Metrics(NamedTuple):
    """What CloudWatch has for one load balancer, or for the NAT gateways."""

    minutes: Minutes
    unread: dict[str, str]  # by zone, why one of its series could not be read


class HealthEvent(NamedTuple):
    """An open issue in AWS Health."""

    code: str
    is_public: bool  # or it is about this account's resources
    zone: str  # a name, which AWS seldom gives
    text: str | None  # None if the description could not be read
    since: datetime | None


class Reading(Struct):
    """What one source says of one zone."""

    source: str
    state: Literal["healthy", "unhealthy", "unknown"]
    detail: str
    stands_out: bool = False  # from the other zones
    since: datetime | None = None
    # Silent: the zone has next to no traffic, and the others have. Unclear: there is trouble, which may be this zone's.
    gap: Literal["", "unread", "silent", "unclear"] = ""
    decisive: bool = False  # where several zones stand out

    def __str__(self) -> str:
        return f"{self.source}: {self.detail}"


Readings = dict[str, Reading]  # of one source, by zone


class Verdict(Struct):
    evidence: dict[str, list[Reading]] = {}  # by zone
    suspect: str | None = None
    summary: str = ""

    def against(self, zone: str) -> list[Reading]:
        return [reading for reading in self.evidence.get(zone, ()) if reading.stands_out]

    def accusation(self, zone: str) -> str:
        return "; ".join(map(str, self.against(zone)))

    def silent(self, zone: str) -> list[str]:
        return [reading.source for reading in self.evidence.get(zone, ()) if reading.gap == "silent"]

    def has_healthy_traffic(self, zone: str) -> bool:
        idle = (NODES, TARGETS, STATUS_CHECKS, AWS_HEALTH, AUTOSHIFTS)  # which look the same with none
        return any(r.state == "healthy" and r.source not in idle for r in self.evidence.get(zone, ()))

    def clears(self, zone: str, accusers: list[str], is_shifted: bool) -> bool:
        """Whether those that accused the zone now find it well. Silence alone is not that."""
        readings = [reading for reading in self.evidence.get(zone, ()) if reading.source in accusers]
        doubts = (
            r.state == "unhealthy" or r.gap == "unread" or (r.state, r.source) == ("unknown", NODES) for r in readings
        )
        if self.against(zone) or any(doubts) or zone not in self.evidence:
            return False
        is_silent = is_shifted or any(reading.gap for reading in readings)
        return any(reading.state == "healthy" for reading in readings) or not is_silent

    def coverage(self, zone: str) -> str:
        """What a zone that nothing accuses is known to be healthy by."""
        readings, silent = self.evidence.get(zone, []), self.silent(zone)
        parts = {
            "Healthy by {}.": [reading.source for reading in readings if reading.state == "healthy"],
            "It has no traffic, so nothing is shown by {}.": silent,
            "Unknown: {}.": [r.source for r in readings if r.state == "unknown" and r.source not in silent],
        }
        return " ".join(text.format(", ".join(sources)) for text, sources in parts.items() if sources)


class Series(NamedTuple):
    """One of a PromQL query's results."""

    labels: dict[str, str]
    value: float


class GuardState(Struct, frozen=True):
    name: str
    state: Literal["pass", "breached", "unknown"]
    detail: str
    value: float | None = None  # of the series that is nearest to a limit, or furthest past it
