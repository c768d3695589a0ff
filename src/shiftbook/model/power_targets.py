"""What a power interruption would hit, and what would forbid one."""

from msgspec import Struct, field


class Ec2Instance(Struct):
    id: str
    zone: str
    state: str
    tags: dict[str, str] = {}
    is_spot: bool = False
    has_instance_store_root: bool = False


class LaunchGroup(Struct):
    """The Auto Scaling group of a node group, managed or not."""

    name: str
    arn: str
    zones: list[str]
    has_launch_template: bool = True


class SubnetToCut(Struct):
    id: str
    arn: str
    zone: str
    cidr: str = ""
    instances: list[str] = []  # ids of those with a network interface in it
    other_users: list[str] = []  # the descriptions of its other interfaces


class StoreToFail(Struct):
    """An RDS cluster, or an ElastiCache replication group."""

    name: str
    arn: str
    zones: list[str]  # of an RDS cluster's writer, or of all of a group's nodes
    can_fail_over: bool = True
    tags: dict[str, str] = {}


class Runner(Struct):
    """Where this process runs."""

    zones: dict[str, str] = {}  # each zone that it seems to be in, with what shows that
    addresses: list[str] = []
    may_be_in_cluster: bool = False  # set only if it seems to be in no zone


class PowerTargets(Struct):
    """Of every zone, since the plan chooses the zone. What the settings name, and AWS does not have, is absent."""

    instances: list[Ec2Instance] = []  # of the cluster's nodes
    groups: list[LaunchGroup] = []
    subnets: list[SubnetToCut] = []
    databases: list[StoreToFail] = []
    caches: list[StoreToFail] = []
    lever: tuple[str, str] = ("", "")  # its status, and the reason that was given
    interruptions: list[str] = []  # ids of this cluster's experiments that have not ended
    runner: Runner = field(default_factory=Runner)
    unread: dict[str, str] = {}  # why, by the name of the field
