"""An instance type, as EC2 describes it."""

from msgspec import Struct


class InstanceType(Struct, omit_defaults=True):
    name: str
    cpus: int
    memory: int  # MiB
    pods: int  # how many its network interfaces have addresses for
    arch: str = "amd64"
    devices: dict[str, int] = {}  # by the resource that a pod asks for
    labels: dict[str, str] = {}  # Karpenter's others, by what follows `instance-`


class ListPrices(Struct):
    """What AWS publishes as the price of an on-demand Linux instance."""

    per_hour: dict[str, float] = {}  # by instance type
    currency: str = ""
    problem: str = ""  # why some are missing
