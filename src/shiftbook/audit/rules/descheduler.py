"""The rule on the descheduler, and a policy that passes it."""

from collections.abc import Iterator
from typing import Any

from shiftbook.audit.rule import SEVERITIES, RuleFinding, Severity, rule
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.model.descheduler import Policy, Profile
from shiftbook.model.kube import CronJob
from shiftbook.model.labels import IMPAIRED, ZONE
from shiftbook.model.objects import Objects
from shiftbook.model.snapshot import Snapshot
from shiftbook.settings.schema import RebalanceSettings
from shiftbook.suggested_command import suggest
from shiftbook.text import listing

_NEEDS = ("Pod", "CronJob", "The descheduler's policy")
_VERSION = "descheduler/v1alpha2"
_SPREAD, _TAINTS = "RemovePodsViolatingTopologySpreadConstraint", "RemovePodsViolatingNodeTaints"
_EVICT, _STAY = "descheduler.alpha.kubernetes.io/evict", "descheduler.alpha.kubernetes.io/prefer-no-eviction"
_DEPRECATED = (
    "ignorePvcPods",
    "ignorePodsWithoutPDB",
    "evictLocalStoragePods",
    "evictDaemonSetPods",
    "evictSystemCriticalPods",
    "evictFailedBarePods",
)

Trap = tuple[Severity, str]


@rule("medium", _NEEDS, lambda: f"`{suggest('rebalance', '--print-policy')}` prints a safe policy.")
def descheduler_unsafe(forecasts: ClusterForecasts) -> Iterator[RuleFinding]:
    """The descheduler's policy does not load, could empty a shifted zone, evicts what cannot move, has no cap, fights
    itself, or leaves soft spread alone. Also a CronJob left suspended, and a pod marked `evict` in the hope of staying.
    """
    objects = forecasts.objects
    for policy in objects.descheduler_policies:
        if traps := list(dict.fromkeys(unsafe_settings_in(policy, objects))):
            traps.sort(key=lambda trap: SEVERITIES.index(trap[0]))
            yield RuleFinding(policy.source, [], " ".join(text for _, text in traps), traps[0][0])
    shifted = any(node.impaired for node in objects.nodes) or (isinstance(objects, Snapshot) and objects.shifts)
    for found in objects.deschedulers:
        if isinstance(found, CronJob) and found.spec.suspend and not shifted:
            fix = "Resume it. If you run it only by `rebalance --method descheduler`, accept this finding."
            yield RuleFinding(found.ref, [], "It is suspended with no shift on, so skew never heals.", fix=fix)
    marked = (pod for pod in objects.pods if _EVICT in pod.metadata.annotations)
    meant_to_stay = (pod for pod in marked if pod.spec.claims or pod.metadata.annotations[_EVICT] == "false")
    for ref in dict.fromkeys(pod.workload or pod.ref for pod in meant_to_stay):
        message = "Its pods have the annotation `evict`. With any value, that overrides every protection."
        yield RuleFinding(ref, [], message, fix=f"Remove it. To keep a pod, use {_STAY}.")


def unsafe_settings_in(policy: Policy, objects: Objects) -> Iterator[Trap]:
    if policy.problem or policy.api_version != _VERSION:
        yield "high", f"A current descheduler cannot load it: {policy.problem or f'it is not {_VERSION}'}."
        return
    caps = (policy.max_no_of_pods_to_evict_per_namespace, policy.max_no_of_pods_to_evict_per_node)
    if all(cap is None for cap in (*caps, policy.max_no_of_pods_to_evict_total)):
        yield "medium", "Nothing caps the evictions of one run."
    enabled = {name for profile in policy.profiles or () for name in profile.enabled}
    if _SPREAD in enabled and (movers := sorted(enabled & {"LowNodeUtilization", "HighNodeUtilization"})):
        yield "medium", f"{listing(movers)} and the spread plugin can move the same pods back and forth."
    for profile in (profile for profile in policy.profiles or () if profile.enabled):
        yield from _plugin_traps(profile, objects)
        yield from _evictor_traps(profile.args("DefaultEvictor"), objects)


def _plugin_traps(profile: Profile, objects: Objects) -> Iterator[Trap]:
    taints, spread = profile.args(_TAINTS), profile.args(_SPREAD)
    excluded, included = _items(taints, "excludedTaints"), _items(taints, "includedTaints")
    exposed = {key for key in (IMPAIRED, "node.kubernetes.io/unschedulable") if key not in excluded}
    if _TAINTS in profile.enabled and (exposed.intersection(included) if included else exposed):
        yield "high", f"{_TAINTS} could empty a shifted zone."
    if _SPREAD not in profile.enabled:
        return
    if spread.get("topologyBalanceNodeFit") is False:
        yield "medium", "With topologyBalanceNodeFit off, it evicts pods that have nowhere better to go."
    spreads = (s for workload in objects.workloads for s in workload.spec.template.spec.topology_spread_constraints)
    soft = (found for found in spreads if found.topology_key == ZONE and not found.hard)
    if "ScheduleAnyway" not in _items(spread, "constraints") and any(soft):
        yield "low", "Its constraints lack ScheduleAnyway, so it ignores soft spread."


def _evictor_traps(args: dict[str, Any], objects: Objects) -> Iterator[Trap]:
    lists = args["podProtections"] if isinstance(args.get("podProtections"), dict) else {}
    extra, disabled = _items(lists, "extraEnabled"), _items(lists, "defaultDisabled")
    if (extra or disabled) and (old := [name for name in _DEPRECATED if args.get(name)]):
        yield "high", f"It fails validation: {listing(old)} cannot stand beside podProtections."
    if not args.get("ignorePvcPods") and "PodsWithPVC" not in extra:
        yield "medium", "It may evict pods with volumes, which cannot change zone."
    if args.get("evictSystemCriticalPods") or "SystemCriticalPods" in disabled:
        yield "medium", "It may evict system-critical pods."
    if args.get("evictLocalStoragePods") or "PodsWithLocalStorage" in disabled:
        yield "low", "It may evict pods with local storage."
    if not args.get("nodeFit"):
        yield "medium", "Without nodeFit, it evicts pods that fit nowhere else."
    if args.get("noEvictionPolicy") != "Mandatory" and any(_STAY in pod.metadata.annotations for pod in objects.pods):
        yield "medium", "Pods are marked prefer-no-eviction, which binds it only with noEvictionPolicy: Mandatory."


def _items(args: dict[str, Any], key: str) -> list[Any]:
    return value if isinstance(value := args.get(key), list) else []


def safe_policy(settings: RebalanceSettings) -> dict[str, Any]:
    """Returns a policy that passes the rule, for descheduler 0.34 and later."""
    evictor = {
        "nodeFit": True,
        "minReplicas": 2,
        "minPodAge": "5m",
        "priorityThreshold": {"value": settings.priority_threshold},
        "noEvictionPolicy": "Mandatory",
        "podProtections": {"extraEnabled": ["PodsWithPVC"]},
    }
    spread = {
        "constraints": ["DoNotSchedule", "ScheduleAnyway"],
        "topologyBalanceNodeFit": True,
        "namespaces": {"exclude": ["kube-system"]},
    }
    profile = {
        "name": "rebalance-zones",
        "pluginConfig": [{"name": "DefaultEvictor", "args": evictor}, {"name": _SPREAD, "args": spread}],
        "plugins": {"balance": {"enabled": [_SPREAD]}},
    }
    return {
        "apiVersion": _VERSION,
        "kind": "DeschedulerPolicy",
        "maxNoOfPodsToEvictTotal": settings.max_evictions,
        "maxNoOfPodsToEvictPerNamespace": min(5, settings.max_evictions),
        "profiles": [profile],
    }


RULES = [descheduler_unsafe]
