"""Evidence on which zone is failing."""

from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

NODES, ERRORS, LATENCY, TARGETS = "nodes and pods", "load balancer errors", "load balancer latency", "target health"
NAT, STATUS_CHECKS, AWS_HEALTH, AUTOSHIFTS = "NAT drops", "EC2 status checks", "AWS Health", "autoshifts"
QUERY = "query "  # the query's name follows
ALL_ZONES = ""  # in place of a zone's name, for a load balancer's totals


class Minute(NamedTuple):
    at: datetime
    value: float  # how many requests failed, or how long they took
    traffic: float


Minutes = dict[str, list[Minute]]  # by zone, oldest first


class Metrics(NamedTuple):
    """What CloudWatch has for one load balancer, or for the NAT gateways."""

    minutes: Minutes
    unread: dict[str, str]  # by zone, why one of its series could not be read


class ErrorCounts(NamedTuple):
    """An ALB's 5xx answers and its requests, or an NLB's resets and its new connections."""

    balancer: str
    type: Literal["ALB", "NLB"]
    metrics: Metrics


class HealthEvent(NamedTuple):
    """An open issue in AWS Health."""

    code: str
    is_public: bool  # false if it is about this account's resources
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
    decisive: bool = False  # decides which zone is the suspect, where several stand out
    balancer: str = ""

    @property
    def key(self) -> str:
        """Names what must later show a recovery. One load balancer cannot speak for another."""
        return f"{self.source} ({self.balancer})" if self.balancer else self.source

    @property
    def parts(self) -> list["Reading"]:
        return [self]

    def __str__(self) -> str:
        return f"{self.source}: {self.detail}"


class WorstReading(Reading):
    """The worst of several load balancers' readings."""

    balancers: list[Reading] = []

    @property
    def parts(self) -> list[Reading]:
        return self.balancers


Readings = dict[str, Reading]  # of one source, by zone
Sources = dict[str, Readings | str]  # by name. A text says why the source could not be read


class ZoneVerdict(Struct):
    evidence: dict[str, list[Reading]] = {}  # by zone
    suspect: str | None = None
    summary: str = ""

    def against(self, zone: str) -> list[Reading]:
        return [reading for reading in self.evidence.get(zone, ()) if reading.stands_out]

    def evidence_summary(self, zone: str) -> str:
        return "; ".join(map(str, self.against(zone)))


class ZoneHealth(Struct):
    """Whether a zone is healthy. Only `zone_health.decision` decides that."""

    state: Literal["healthy", "unhealthy", "unknown"]
    why: str  # whole sentences, which name the zone
    trouble: list[Reading] = []  # what shows it now
    # Why it is unknown. Waiting may fix "unread". For the others, only a person can tell.
    doubt: Literal["", "unread", "unclear", "no-traffic", "no-node"] = ""
    not_cleared_by: list[
        str
    ] = []  # the keys of the sources that showed trouble earlier, and have not shown health since

    @property
    def needs_a_person(self) -> bool:
        return self.doubt not in ("", "unread")


class Series(NamedTuple):
    """One of a PromQL query's results."""

    labels: dict[str, str]
    value: float


class GuardState(Struct, frozen=True):
    name: str
    state: Literal["pass", "breached", "unknown"]
    detail: str
    value: float | None = None  # of the series that is nearest to a limit, or furthest past it
