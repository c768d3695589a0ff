"""The parts of an eksctl ClusterConfig that Shiftbook reads."""

from typing import Any

from msgspec import field

from shiftbook.model.labels import Object
from shiftbook.model.podspec import Present, Taint


class Distribution(Object):
    instance_types: list[str] = []


class InstanceSelector(Object):
    cpu_architecture: str = "x86_64"


class EksctlGroup(Object):
    name: str
    availability_zones: list[str] | None = None
    subnets: list[str] | None = None
    private_networking: bool = False
    instance_type: str = ""
    instance_types: list[str] | None = None
    instances_distribution: Distribution | None = None
    instance_selector: InstanceSelector | None = None
    launch_template: Present | None = None
    ami_family: str = ""
    spot: bool = False
    min_size: int | None = None
    desired_capacity: int | None = None
    labels: dict[str, str | int | bool] | None = None
    taints: list[Taint] | dict[str, str] | None = None
    node_repair_config: dict[str, Any] | None = None


class EksctlSubnet(Object):
    id: str = ""
    az: str = ""


class Vpc(Object):
    subnets: dict[str, dict[str, EksctlSubnet | None] | None] | None = None  # private or public, then by zone or name


class About(Object):
    name: str = ""


class ClusterConfig(Object):
    kind: str = "ClusterConfig"
    metadata: About = field(default_factory=About)
    availability_zones: list[str] | None = None
    vpc: Vpc | None = None
    managed_node_groups: list[EksctlGroup] | None = None
    node_groups: list[EksctlGroup] | None = None
