"""A reason for every pod that a workload lacks when a simulation has ended."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from shiftbook.forecast.cohorts import NO_NODE, Cohort, Group, Member
from shiftbook.forecast.gates import Gate
from shiftbook.forecast.nodes import Mask, bits
from shiftbook.forecast.reasons import Cause, Reason
from shiftbook.forecast.scheduler_state import Filter, SchedulerState
from shiftbook.forecast.simulation import Simulation
from shiftbook.model.labels import HOST, ZONE_KEYS
from shiftbook.text import listing, plural

_SAMPLED_NODES = 5


def explain(run: Simulation, group: Group) -> list[Reason]:
    found: Counter[Reason] = Counter()
    pending: dict[Cohort, Reason] = {}
    pods = list(run.pods_of(group))
    serves_outside = any(pod and pod.node != NO_NODE and pod.zone != run.zone and run.is_ready(pod) for pod in pods)
    for number, pod in enumerate(pods):
        if pod is None:
            found[_not_created(run, group, number)] += 1
        elif pod.node == NO_NODE:
            if pod.cohort not in pending:
                pending[pod.cohort] = _unschedulable(run, group, pod.cohort)
            found[pending[pod.cohort]] += 1
        elif pod.zone == run.zone or not run.is_ready(pod):
            found[_not_counted(run, pod, serves_outside)] += 1
    return [r._replace(pods=count, text=f"{plural(count, 'pod')} {r.text}.") for r, count in found.most_common()]


def _not_created(run: Simulation, group: Group, number: int) -> Reason:
    if group.controller == "none":
        return Reason("no-controller", "lost: no controller replaces it")
    refusal = run.refusals.get(group.successors[number])
    if isinstance(refusal, Gate):
        text = f"refused: webhook {refusal.webhook.name} fails closed, and has no pod left"
        return Reason("webhook", text, about=refusal.configuration)
    if refusal:
        return Reason("quota", f"refused: {refusal}")
    return Reason("order", "not created: OrderedReady waits for an earlier pod")


def _not_counted(run: Simulation, pod: Member, serves_outside: bool) -> Reason:
    if pod.terminating or (pod in run.scheduler.terminating and pod.group.controller != "none"):
        return Reason("stuck", f"stuck Terminating: a {pod.group.ref.kind} waits until the pod or its Node is deleted")
    if pod.zone != run.zone:
        return Reason("unready", "not Ready already")
    if pod not in pod.cohort.members:
        return Reason("lands-there", f"placed in {run.zone}, whose taints are tolerated")
    if run.scenario == "shift":
        traffic = "with no traffic" if serves_outside else "where traffic still goes"  # EKS keeps a last endpoint
        return Reason("stays", f"still running in {run.zone}, {traffic}")
    if run.cluster.evicted_after(pod.cohort) is None:
        return Reason("never-evicted", "never evicted: an unreachable node is tolerated with no time limit")
    return Reason("no-controller", "lost: no controller replaces it")


def _unschedulable(run: Simulation, group: Group, cohort: Cohort) -> Reason:
    """Returns why a pod is Pending: the filters are applied in turn, and the cause is the one that leaves no node."""
    scheduler = run.scheduler
    prefix = f"preempted by {run.preempted[group].owner}, then Pending" if group in run.preempted else "Pending"
    if cohort.spec.scheduling_gates:
        return Reason("gated", f"{prefix}: a scheduling gate blocks it")
    if gate := run.shut_gate(cohort, at_binding=True):
        text = f"{prefix}: webhook {gate.webhook.name} fails closed on binding, and has no pod left"
        return Reason("webhook", text, about=gate.configuration)
    left = scheduler.present & ~scheduler.lost & ~scheduler.cluster.nodes.fargate
    if not left:
        return Reason("room", f"{prefix}: no other zone has a node")
    narrowed: list[str] = []
    for cause, allowed, name, text in _hurdles(scheduler, cohort):
        if not left & allowed:
            among = f", among the nodes left by {listing(dict.fromkeys(narrowed))}" if narrowed else ""
            return Reason(cause, f"{prefix}: {text}{among}")
        narrowed += [name] if left & ~allowed and name else []
        left &= allowed
    lacking = {
        name for node in islice(bits(left), _SAMPLED_NODES) for name in scheduler.lacking_resources(cohort, node)
    }
    wanted = listing(sorted({"pods": "pod slots", "cpu": "CPU"}.get(name, name) for name in lacking)) or "room"
    among = f" left by {listing(dict.fromkeys(narrowed))}" if narrowed else ""
    return Reason("room", f"{prefix}: no node{among} has enough {wanted}")


def _hurdles(scheduler: SchedulerState, cohort: Cohort) -> Iterator[tuple[Cause, Mask, str, str]]:
    cluster = scheduler.cluster
    for pin in cluster.volumes.pins(cohort):
        if not pin.zones:
            text = pin.problem or f"no node can have the volume of {pin.claim}"
        elif scheduler.zone in pin.zones:
            text = f"the volume of {pin.claim} is in {scheduler.zone}"
        else:
            text = f"the volume of {pin.claim} is in {listing(pin.zones)}, where no node matches it"
        yield "volume", pin.nodes, "its volume", text
    selected = cluster.reach(cohort)[1]
    only = f"only nodes in {scheduler.zone}" if selected and not selected & ~scheduler.lost else "no node"
    yield "selector", selected, "its node selector", f"its node selector or affinity matches {only}"
    barred = "every node is cordoned, or has a taint that it does not tolerate"
    yield "taints", scheduler.tolerated(cohort), "taints", barred
    # Rules over zones go first: more nodes would not satisfy them.
    for one in sorted(scheduler.filters(cohort)[1], key=lambda one: one.constraint.key not in ZONE_KEYS):
        yield one.constraint.kind, one.allowed(), *_in_words(scheduler, one)


def _in_words(scheduler: SchedulerState, one: Filter) -> tuple[str, str]:
    constraint, tally = one
    domain = "zone" if constraint.key in ZONE_KEYS else "node" if constraint.key == HOST else constraint.key
    if spread := constraint.spread:
        name = f"its spread by {domain}"
        if tally.size < (spread.min_domains or 1):
            return name, f"DoNotSchedule by {domain} has fewer domains than its minDomains of {spread.min_domains}"
        if not tally.labelled & scheduler.present:
            return name, f"no node has the label {constraint.key}, which its spread needs"
        counts_lost = tally.among & scheduler.lost & scheduler.present & ~tally.above(tally.least)
        if counts_lost:
            return name, f"DoNotSchedule by {domain} still counts the lost {'zone' if domain == 'zone' else 'nodes'}"
        return name, f"DoNotSchedule by {domain} allows no more skew"
    if constraint.kind == "port":
        return f"host port {constraint.about}", f"host port {constraint.about} is taken on every node"
    if constraint.kind == "exclusive-claim":
        return "its claim", f"another pod still uses {constraint.about}, which is ReadWriteOncePod"
    if constraint.kind == "affinity":
        return "its pod affinity", f"no healthy {domain} has the pods that its affinity requires"
    whose = f"the anti-affinity of {constraint.about}" if constraint.about else "its required anti-affinity"
    return whose, f"{whose} rules out every other {domain}"
