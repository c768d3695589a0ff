"""The objects that amend or refuse a new pod."""

from msgspec import field

from shiftbook.model.kube import Ref, Resource
from shiftbook.model.labels import Labels, Object, Selector
from shiftbook.model.podspec import Present, Toleration
from shiftbook.model.quantities import Quantity, amounts


class Namespace(Resource):
    api, plural, namespaced = "api/v1", "namespaces", False


class PriorityClass(Resource):
    api, plural, namespaced = "apis/scheduling.k8s.io/v1", "priorityclasses", False

    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class Overhead(Object):
    pod_fixed: dict[str, Quantity] = {}

    def __post_init__(self) -> None:
        amounts(self.pod_fixed)


class RuntimeScheduling(Object):
    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []


class RuntimeClass(Resource):
    api, plural, namespaced = "apis/node.k8s.io/v1", "runtimeclasses", False

    overhead: Overhead = field(default_factory=Overhead)
    scheduling: RuntimeScheduling = field(default_factory=RuntimeScheduling)


class Limit(Object):
    type: str = ""
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    min: dict[str, Quantity] = {}

    def __post_init__(self) -> None:
        for quantities in (self.default, self.default_request, self.max, self.min):
            amounts(quantities)


class Limits(Object):
    limits: list[Limit] = []


class LimitRange(Resource):
    api, plural = "api/v1", "limitranges"

    spec: Limits = field(default_factory=Limits)


class Scope(Object):
    scope_name: str
    operator: str = "Exists"
    values: list[str] = []


class Scopes(Object):
    match_expressions: list[Scope] = []


class QuotaSpec(Object):
    hard: dict[str, Quantity] = {}
    scopes: list[str] = []
    scope_selector: Scopes = field(default_factory=Scopes)

    def __post_init__(self) -> None:
        amounts(self.hard)


class QuotaStatus(Object):
    used: dict[str, Quantity] = {}

    def __post_init__(self) -> None:
        amounts(self.used)


class ResourceQuota(Resource):
    api, plural = "api/v1", "resourcequotas"

    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)


class Operations(Object):
    operations: list[str] = []
    api_groups: list[str] = []
    resources: list[str] = []
    scope: str = "*"

    def cover(self, operation: str, part: str = "") -> bool:
        """Tells whether the rule covers that operation on a pod, or on a pod's subresource."""
        named = (resource.partition("/") for resource in self.resources)
        return (
            self.scope != "Cluster"
            and bool({operation, "*"}.intersection(self.operations) and {"", "*"}.intersection(self.api_groups))
            and any(whole in ("pods", "*") and its_part in (part, "*") for whole, _, its_part in named)
        )


class ServiceName(Object):
    namespace: str
    name: str


class Backend(Object):
    service: ServiceName | None = None


class Webhook(Object):
    name: str = ""
    client_config: Backend = field(default_factory=Backend)
    failure_policy: str = "Fail"
    rules: list[Operations] = []
    namespace_selector: Selector = field(default_factory=Selector)
    object_selector: Selector = field(default_factory=Selector)
    match_conditions: list[Present] = []

    @property
    def needs(self) -> Ref | None:
        """The Service without which the webhook refuses all that it covers."""
        service = self.client_config.service
        return Ref("Service", service.namespace, service.name) if service and self.failure_policy == "Fail" else None

    @property
    def stops_new_pods(self) -> bool:
        """Tells whether the webhook stands in a replacement's way.

        A dead node's pod must first be marked and deleted.
        """
        steps = [("CREATE", ""), ("DELETE", ""), ("UPDATE", "status")]
        return any(rule.cover(*step) for rule in self.rules for step in steps)

    @property
    def stops_binding(self) -> bool:
        return any(rule.cover("CREATE", "binding") for rule in self.rules)

    def covers(self, namespace_labels: Labels, pod_labels: Labels) -> bool:
        return self.namespace_selector.matches(namespace_labels) and self.object_selector.matches(pod_labels)


class WebhookConfiguration(Resource):
    api, namespaced = "apis/admissionregistration.k8s.io/v1", False

    webhooks: list[Webhook] = []


class MutatingWebhookConfiguration(WebhookConfiguration):
    plural = "mutatingwebhookconfigurations"


class ValidatingWebhookConfiguration(WebhookConfiguration):
    plural = "validatingwebhookconfigurations"
