"""Karpenter's NodePools and node classes."""

from typing import Any

from msgspec import convert, field
from msgspec.structs import replace

from shiftbook.model.aws import Reservation
from shiftbook.model.kube import Condition, Resource
from shiftbook.model.labels import NODE_POOL, Object, Requirement
from shiftbook.model.podspec import Taint
from shiftbook.model.quantities import Quantity, amounts

# A snapshot file has this in place of tags or annotations, so that `capacity` can say that its copy lacks them.
NOT_KEPT = {"shiftbook/not-kept": "true"}


class ClassName(Object):
    name: str = ""
    kind: str = "EC2NodeClass"
    group: str = "karpenter.k8s.aws"


class NodeTemplateSpec(Object):
    requirements: list[Requirement] = []
    taints: list[Taint] = []
    startup_taints: list[Taint] = []
    expire_after: str | None = None
    termination_grace_period: str | None = None
    node_class_ref: ClassName = field(default_factory=ClassName)


class NodeMeta(Object):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class NodeTemplate(Object):
    metadata: NodeMeta = field(default_factory=NodeMeta)
    spec: NodeTemplateSpec = field(default_factory=NodeTemplateSpec)


class DisruptionBudget(Object):
    nodes: str | int = "10%"
    reasons: list[str] = []
    schedule: str = ""
    duration: str = ""


class Disruption(Object):
    consolidation_policy: str = "WhenEmptyOrUnderutilized"
    consolidate_after: str | int = "0s"
    budgets: list[DisruptionBudget] = []

    @property
    def takes_busy_nodes(self) -> bool:
        always = (b for b in self.budgets if not b.schedule and "Underutilized" in (b.reasons or ["Underutilized"]))
        forbidden = self.consolidate_after == "Never" or any(str(budget.nodes) in ("0", "0%") for budget in always)
        return self.consolidation_policy != "WhenEmpty" and not forbidden


class PoolSpec(Object):
    template: NodeTemplate = field(default_factory=NodeTemplate)
    limits: dict[str, Quantity] = {}
    weight: int = 0
    disruption: Disruption = field(default_factory=Disruption)
    replicas: int | None = None  # a static pool, which launches nothing for Pending pods

    def __post_init__(self) -> None:
        amounts(self.limits)


class PoolStatus(Object):
    conditions: list[Condition] = []


class NodePool(Resource):
    api, plural, namespaced = "apis/karpenter.sh/v1", "nodepools", False

    spec: PoolSpec = field(default_factory=PoolSpec)
    status: PoolStatus = field(default_factory=PoolStatus)

    @property
    def ready(self) -> bool:
        """Whether Karpenter can use it. A manifest has no status, and counts as ready."""
        unready = any(found.type == "Ready" and found.status != "True" for found in self.status.conditions)
        return not (unready or self.metadata.deletion_timestamp)

    @property
    def is_being_checked(self) -> bool:
        """Whether Karpenter is still validating it, as it does for a moment after any edit."""
        return any(found.type == "Ready" and found.status == "Unknown" for found in self.status.conditions)

    @property
    def requirements(self) -> list[Requirement]:
        """The pool's requirements and its labels, which Karpenter treats in the same way."""
        labels = self.spec.template.metadata.labels | {NODE_POOL: self.name}
        return self.spec.template.spec.requirements + [Requirement(k, "In", [v]) for k, v in labels.items()]

    def without_annotations(self) -> "NodePool":
        template = self.spec.template
        if not template.metadata.annotations:
            return self
        template = replace(template, metadata=replace(template.metadata, annotations=NOT_KEPT))
        return replace(self, spec=replace(self.spec, template=template))


class ClassSubnet(Object):
    id: str = ""
    zone: str = ""
    zone_id: str = field(name="zoneID", default="")


class ClassReservation(Object):
    id: str = ""
    availability_zone: str = ""
    instance_type: str = ""
    instance_match_criteria: str = ""
    state: str = "active"

    def as_reservation(self) -> Reservation:
        return Reservation(self.id, self.availability_zone, self.instance_type, self.instance_match_criteria)


class ClassStatus(Object):
    subnets: list[ClassSubnet] = []
    capacity_reservations: list[ClassReservation] = []


class ReservationTerm(Object):
    id: str = ""
    tags: dict[str, str] = {}
    instance_match_criteria: str = ""

    def selects(self, found: Reservation) -> bool:
        if self.id:
            return self.id == found.id
        tagged = all(key in found.tags and value in ("*", found.tags[key]) for key, value in self.tags.items())
        return tagged and self.instance_match_criteria in ("", found.match)


class EC2NodeClass(Resource):
    api, plural, namespaced = "apis/karpenter.k8s.aws/v1", "ec2nodeclasses", False

    spec: dict[str, Any] = {}  # whole, so that a copy has what a later Karpenter adds
    status: ClassStatus = field(default_factory=ClassStatus)

    def __post_init__(self) -> None:
        _ = self.reservation_terms  # raises if a term is malformed
        if self.spec.get("userData"):  # it can contain secrets
            self.spec = self.spec | {"userData": "(not kept)"}

    @property
    def reservation_terms(self) -> list[ReservationTerm]:
        return convert(self.spec.get("capacityReservationSelectorTerms") or [], list[ReservationTerm], strict=False)

    def without_tags(self) -> "EC2NodeClass":
        return replace(self, spec=self.spec | {"tags": NOT_KEPT}) if self.spec.get("tags") else self


class CapacityBuffer(Resource):
    api, plural = "apis/autoscaling.x-k8s.io/v1beta1", "capacitybuffers"


class PodTemplate(Resource):
    api, plural = "api/v1", "podtemplates"
