"""The cluster's AWS surroundings."""

from datetime import datetime

from msgspec import Struct

from shiftbook.errors import BadInput


class Zone(Struct):
    name: str
    id: str

    def __str__(self) -> str:
        return f"{self.name} ({self.id})" if self.id else self.name


def find_zone(zones: list[Zone], name_or_id: str) -> Zone:
    for zone in zones:
        if name_or_id.strip().lower() in (zone.name, zone.id):
            return zone
    raise BadInput(f"The cluster has no zone {name_or_id!r}. Its zones: {', '.join(map(str, zones))}.")


class Cluster(Struct):
    name: str
    arn: str
    status: str
    version: str
    endpoint: str
    certificate: str
    registered: bool
    auto_mode: bool
    vpc: str = ""
    subnets: list[str] = []

    @property
    def region(self) -> str:
        return self.arn.split(":")[3]

    @property
    def account(self) -> str:
        return self.arn.split(":")[4]


class Shift(Struct):
    """A zonal shift of any kind. ARC gives some autoshifts neither an id nor an expiry."""

    id: str
    resource: str
    zone_id: str
    kind: str
    comment: str
    started: datetime
    expires: datetime | None
    status: str = "ACTIVE"

    @property
    def is_autoshift(self) -> bool:
        return self.kind == "ZONAL_AUTOSHIFT"

    def __str__(self) -> str:
        names = {"ZONAL_AUTOSHIFT": "an autoshift", "PRACTICE_RUN": "a practice run"}
        kind = (names | {"FIS_EXPERIMENT": "an FIS experiment"}).get(self.kind, "a shift")
        return f"{kind} away from {self.zone_id}" + (f' ("{self.comment}")' if self.comment else "")


class Practice(Struct):
    """A practice run configuration. Its lists are sorted, so that equal ones compare equal."""

    outcome_alarms: list[str]
    blocking_alarms: list[str]
    allowed_windows: list[str]
    blocked_windows: list[str]
    blocked_dates: list[str]


class ManagedResource(Struct):
    shifts: list[Shift]
    practice: Practice | None
    autoshift: bool


class LoadBalancer(Struct):
    name: str
    arn: str
    type: str
    zones: list[str]
    registered: bool
    shifts: list[Shift] = []


def alarm_name(arn: str) -> str:
    return arn.partition(":alarm:")[2]


class AlarmDefinition(Struct):
    description: str
    namespace: str
    metric: str
    dimensions: dict[str, str]
    statistic: str
    comparison: str
    threshold: float
    period: int
    periods: int
    missing_data: str


class Alarm(Struct):
    """An alarm that the settings name, whether or not it exists yet."""

    name: str
    arn: str
    exists: bool
    has_data: bool
    definition: AlarmDefinition | None  # None too for composite and metric-math alarms


class Subnet(Struct):
    id: str
    zone: str
    free: int  # addresses
    holds_pods: bool
    holds_nodes: bool
    nat: str = ""  # the zonal gateway that its default route leads to
    nat_zone: str = ""


class Surroundings(Struct):
    """What only the audit needs."""

    subnets: list[Subnet] = []
    vpc_endpoints: list[str] = []
    load_balancers: list[LoadBalancer] = []  # all of the cluster's
    outcome_alarms: list[Alarm] = []  # those of the practice configuration, and of the settings
