"""Karpenter's NodePools and node classes."""

from msgspec import field

from shiftbook.model.kube import Meta, Resource
from shiftbook.model.labels import NODE_POOL, Object, Requirement
from shiftbook.model.podspec import Taint
from shiftbook.model.quantities import Quantity, amounts


class ClassName(Object):
    name: str = ""
    kind: str = "EC2NodeClass"


class NodeTemplateSpec(Object):
    requirements: list[Requirement] = []
    taints: list[Taint] = []
    node_class_ref: ClassName = field(default_factory=ClassName)


class NodeTemplate(Object):
    metadata: Meta = field(default_factory=Meta)
    spec: NodeTemplateSpec = field(default_factory=NodeTemplateSpec)


class PoolSpec(Object):
    template: NodeTemplate = field(default_factory=NodeTemplate)
    limits: dict[str, Quantity] = {}
    weight: int = 0
    replicas: int | None = None  # a static pool, which launches nothing for Pending pods

    def __post_init__(self) -> None:
        amounts(self.limits)


class NodePool(Resource):
    api, plural, namespaced = "apis/karpenter.sh/v1", "nodepools", False

    spec: PoolSpec = field(default_factory=PoolSpec)

    @property
    def requirements(self) -> list[Requirement]:
        """With its labels, which Karpenter treats in the same way."""
        labels = self.spec.template.metadata.labels | {NODE_POOL: self.name}
        return self.spec.template.spec.requirements + [Requirement(k, "In", [v]) for k, v in labels.items()]


class ClassSubnet(Object):
    id: str = ""
    zone: str = ""
    zone_id: str = field(name="zoneID", default="")


class ClassStatus(Object):
    subnets: list[ClassSubnet] = []


class EC2NodeClass(Resource):
    api, plural, namespaced = "apis/karpenter.k8s.aws/v1", "ec2nodeclasses", False

    status: ClassStatus = field(default_factory=ClassStatus)
