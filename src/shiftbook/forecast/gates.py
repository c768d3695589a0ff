"""What can refuse to create or to bind a pod: ResourceQuotas, and webhooks that fail closed."""

from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

from shiftbook.forecast.cohorts import Cohort, LabelIndex
from shiftbook.forecast.resources import ONE, limits_of
from shiftbook.model.admission import ResourceQuota, Scope, Webhook
from shiftbook.model.kube import Ref, Service
from shiftbook.model.labels import Requirement, Selector
from shiftbook.model.objects import Objects
from shiftbook.model.quantities import Quantity, amounts

_BARE = ("cpu", "memory", "ephemeral-storage")


class Quota:
    def __init__(self, quota: ResourceQuota, cohorts: list[Cohort]) -> None:
        self.name = quota.name
        self._scopes = [*map(Scope, quota.spec.scopes), *quota.spec.scope_selector.match_expressions]
        self.hard = _of_pods(quota.spec.hard)
        self.charge = cache(self._charge)
        self.used: Counter[str] = Counter()
        for cohort in cohorts:
            self.used.update({name: amount * len(cohort.members) for name, amount in self.charge(cohort).items()})
        # Admission goes by the quota's own count. One that is under half used has room for an error in that.
        self.miscounts = any(
            stated != self.used[name] and 2 * max(stated, self.used[name]) > self.hard[name]
            for name, stated in _of_pods(quota.status.used).items()
            if name in self.hard
        )

    def refuses(self, cohort: Cohort, used: Counter[str]) -> str:
        if not (charge := self.charge(cohort)):
            return ""
        containers = [] if cohort.spec.resources else cohort.spec.containers + cohort.spec.init_containers
        for name, amount in charge.items():
            side, _, resource = name.partition(".")
            if resource in ("cpu", "memory") and not all(
                (own := c.resources) and resource in (own.limits if side == "limits" else own.limits | own.requests)
                for c in containers
            ):
                return f"ResourceQuota {self.name} demands {name}, which the pod does not state"
            if amount and used[name] + amount > self.hard[name]:
                return f"ResourceQuota {self.name} has no {name} left"
        return ""

    def _charge(self, cohort: Cohort) -> dict[str, int]:
        if not all(_in_scope(scope, cohort) for scope in self._scopes):
            return {}
        uses = {f"requests.{name}": amount for name, amount in cohort.requests.items()} | {"pods": ONE}
        if any(name.startswith("limits.") for name in self.hard):
            uses |= {f"limits.{name}": amount for name, amount in limits_of(cohort.spec).items()}
        return {name: uses.get(name, 0) for name in self.hard}


def _of_pods(stated: dict[str, Quantity]) -> dict[str, int]:
    """Returns the amounts that pods count against, under one name each."""
    found: dict[str, int] = {}
    for name, amount in amounts(stated).items():
        name = f"requests.{name}" if name in _BARE or name.startswith("hugepages-") else name.removeprefix("count/")
        if name == "pods" or (name.startswith(("requests.", "limits.")) and name != "requests.storage"):
            found[name] = min(amount, found.get(name, amount))
    return found


def _in_scope(scope: Scope, cohort: Cohort) -> bool:
    spec = cohort.spec
    if scope.scope_name == "PriorityClass":
        return Requirement("", scope.operator, scope.values).allows(spec.priority_class_name or None)
    terms = spec.pod_affinity.terms + spec.anti_affinity.terms
    in_scope = {
        "BestEffort": not (cohort.requests["cpu"] or cohort.requests["memory"]),
        "Terminating": spec.active_deadline_seconds is not None,
        "CrossNamespacePodAffinity": any(term.namespaces or term.namespace_selector for term in terms),
    }
    return in_scope.get(scope.scope_name.removeprefix("Not"), False) != scope.scope_name.startswith("Not")


class Gate(NamedTuple):
    configuration: Ref
    webhook: Webhook
    backends: list[Cohort]
    at_binding: bool  # the pod is created, and stays Pending

    def covers(self, namespace_labels: dict[str, str], cohort: Cohort) -> bool:
        return self.webhook.covers(namespace_labels, {} if self.at_binding else cohort.labels)  # a Binding has none


def find_quotas(objects: Objects, index: LabelIndex) -> dict[str, list[Quota]]:
    quotas = defaultdict(list)
    for quota in objects.all(ResourceQuota):
        quotas[quota.namespace].append(Quota(quota, index.in_namespace[quota.namespace]))
    return dict(quotas)


def find_gates(objects: Objects, index: LabelIndex) -> list[Gate]:
    """Returns the webhooks that fail closed and have a Ready pod.

    A webhook with no pod may be served from outside the cluster.
    """
    selectors = {service.ref: service.spec.selector for service in objects.all(Service)}
    gates = [
        Gate(configuration.ref, webhook, index.match([service.namespace], Selector(selectors[service])).cohorts, binds)
        for configuration in objects.webhooks
        for webhook in configuration.webhooks
        for binds, stops in ((True, webhook.stops_binding), (False, webhook.stops_new_pods))
        if stops and (service := webhook.needs) and selectors.get(service)
    ]
    return [gate for gate in gates if any(member.ready for cohort in gate.backends for member in cohort.members)]
