"""The parts of Kubernetes objects that Shiftbook reads."""

from typing import ClassVar, NamedTuple

from msgspec import field

from shiftbook.model.labels import IMPAIRED, ZONE, Object, Requirement, Selector


class Ref(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Owner(Object):
    kind: str
    name: str
    controller: bool = False


class Meta(Object):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[Owner] = []

    @property
    def controller(self) -> Owner | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Resource(Object):
    api: ClassVar[str]
    plural: ClassVar[str]

    metadata: Meta = field(default_factory=Meta)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def ref(self) -> Ref:
        return Ref(type(self).__name__, self.namespace, self.name)


class Condition(Object):
    type: str
    status: str
    message: str = ""


def _is_true(conditions: list[Condition], name: str) -> bool:
    return any(condition.type == name and condition.status == "True" for condition in conditions)


class Taint(Object):
    key: str
    effect: str
    value: str = ""


class Toleration(Object):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class NodeSpec(Object):
    unschedulable: bool = False
    taints: list[Taint] = []


class NodeStatus(Object):
    conditions: list[Condition] = []


class Node(Resource):
    api, plural = "api/v1", "nodes"

    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def zone(self) -> str:
        return self.metadata.labels.get(ZONE, "")

    @property
    def ready(self) -> bool:
        return _is_true(self.status.conditions, "Ready")

    @property
    def impaired(self) -> bool:
        return any(taint.key == IMPAIRED for taint in self.spec.taints)

    @property
    def cordoned(self) -> bool:
        # EKS's taint is undocumented, so either sign counts.
        return self.spec.unschedulable or self.impaired

    @property
    def fargate(self) -> bool:
        return self.metadata.labels.get("eks.amazonaws.com/compute-type") == "fargate"


class NodeTerm(Object):
    match_expressions: list[Requirement] = []
    match_fields: list[Requirement] = []


class NodeSelector(Object):
    node_selector_terms: list[NodeTerm] = []

    def matches(self, node: Node) -> bool:
        return any(
            (term.match_expressions or term.match_fields)
            and all(r.matches(node.metadata.labels) for r in term.match_expressions)
            and all(r.matches({"metadata.name": node.name}) for r in term.match_fields)
            for term in self.node_selector_terms
        )


class NodeAffinity(Object):
    required: NodeSelector | None = field(name="requiredDuringSchedulingIgnoredDuringExecution", default=None)


class Affinity(Object):
    node_affinity: NodeAffinity | None = None


class Spread(Object):
    topology_key: str
    max_skew: int = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: Selector | None = None


class ClaimSource(Object):
    claim_name: str


class Present(Object):
    """A field whose presence matters, and not its content."""


class Volume(Object):
    persistent_volume_claim: ClaimSource | None = None
    empty_dir: Present | None = None
    host_path: Present | None = None
    ephemeral: Present | None = None


class PodSpec(Object):
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: list[Toleration] = []
    topology_spread_constraints: list[Spread] = []
    volumes: list[Volume] = []
    priority: int = 0

    @property
    def claims(self) -> list[str]:
        return [v.persistent_volume_claim.claim_name for v in self.volumes if v.persistent_volume_claim]

    def selects(self, node: Node) -> bool:
        required = self.affinity and self.affinity.node_affinity and self.affinity.node_affinity.required
        return self.node_selector.items() <= node.metadata.labels.items() and (not required or required.matches(node))

    def tolerates(self, taints: list[Taint]) -> bool:
        return all(
            taint.effect == "PreferNoSchedule" or any(t.tolerates(taint) for t in self.tolerations) for taint in taints
        )


class PodStatus(Object):
    phase: str = "Pending"
    conditions: list[Condition] = []


class Pod(Resource):
    api, plural = "api/v1", "pods"

    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def active(self) -> bool:
        return not self.metadata.deletion_timestamp and self.status.phase not in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        return self.active and _is_true(self.status.conditions, "Ready")

    @property
    def workload(self) -> Ref | None:
        owner = self.metadata.controller
        if owner is None:
            return None
        suffix = "-" + self.metadata.labels.get("pod-template-hash", "")
        if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
            return Ref("Deployment", self.namespace, owner.name.removesuffix(suffix))
        return Ref(owner.kind, self.namespace, owner.name)


class Template(Object):
    metadata: Meta = field(default_factory=Meta)
    spec: PodSpec = field(default_factory=PodSpec)


class WorkloadSpec(Object):
    replicas: int = 1
    template: Template = field(default_factory=Template)


class WorkloadStatus(Object):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0


class Workload(Resource):
    api = "apis/apps/v1"

    spec: WorkloadSpec = field(default_factory=WorkloadSpec)
    status: WorkloadStatus = field(default_factory=WorkloadStatus)

    @property
    def unsettled(self) -> str | None:
        """Why a rollout or a change of scale has not finished, if it has not."""
        status, wanted = self.status, self.spec.replicas
        if status.observed_generation < self.metadata.generation:
            return "its controller has not seen the change yet"
        if not status.replicas == status.updated_replicas == status.ready_replicas == wanted:
            return f"{status.updated_replicas} of {wanted} pods are updated and {status.ready_replicas} Ready"
        return None


class Deployment(Workload):
    plural = "deployments"


class StatefulSet(Workload):
    plural = "statefulsets"


WORKLOAD_KINDS: dict[str, type[Workload]] = {"Deployment": Deployment, "StatefulSet": StatefulSet}


class ScaleTarget(Object):
    kind: str
    name: str


class AutoscalerSpec(Object):
    scale_target_ref: ScaleTarget
    max_replicas: int
    min_replicas: int = 1


class HorizontalPodAutoscaler(Resource, kw_only=True):
    api, plural = "apis/autoscaling/v2", "horizontalpodautoscalers"

    spec: AutoscalerSpec

    @property
    def target(self) -> Ref:
        return Ref(self.spec.scale_target_ref.kind, self.namespace, self.spec.scale_target_ref.name)


class BudgetSpec(Object):
    selector: Selector | None = None


class BudgetStatus(Object):
    disruptions_allowed: int = 0


class PodDisruptionBudget(Resource):
    api, plural = "apis/policy/v1", "poddisruptionbudgets"

    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)

    def covers(self, namespace: str, labels: dict[str, str]) -> bool:
        selector = self.spec.selector
        return namespace == self.namespace and selector is not None and selector.matches(labels)


class Address(Object):
    hostname: str = ""


class Addresses(Object):
    ingress: list[Address] = []


class ExposedStatus(Object):
    load_balancer: Addresses = field(default_factory=Addresses)


class Exposed(Resource):
    status: ExposedStatus = field(default_factory=ExposedStatus)


class ServiceSpec(Object):
    type: str = "ClusterIP"
    selector: dict[str, str] = {}


class Service(Exposed):
    api, plural = "api/v1", "services"

    spec: ServiceSpec = field(default_factory=ServiceSpec)


class Ingress(Exposed):
    api, plural = "apis/networking.k8s.io/v1", "ingresses"


class EndpointConditions(Object):
    ready: bool = True


class Endpoint(Object):
    zone: str = ""
    conditions: EndpointConditions = field(default_factory=EndpointConditions)


class EndpointSlice(Resource):
    api, plural = "apis/discovery.k8s.io/v1", "endpointslices"

    endpoints: list[Endpoint] | None = None

    @property
    def service(self) -> Ref:
        return Ref("Service", self.namespace, self.metadata.labels.get("kubernetes.io/service-name", ""))

    @property
    def ready_zones(self) -> list[str]:
        return [endpoint.zone for endpoint in self.endpoints or () if endpoint.conditions.ready]
