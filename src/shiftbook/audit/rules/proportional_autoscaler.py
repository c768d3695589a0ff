"""The rule on cluster-proportional-autoscaler, which usually sizes CoreDNS."""

import math
from collections.abc import Iterator

from shiftbook.audit.rule import RuleFinding, rule
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.model.kube import Node
from shiftbook.model.proportional_autoscaler import Ladder, Linear, ProportionalAutoscaler
from shiftbook.model.quantities import milli
from shiftbook.text import listing, plural

_FIX = 'Set `"includeUnschedulableNodes": true` in its ConfigMap, and in its `--default-params` if it has them.'
_UPGRADE = "Upgrade it to 1.9.0 or later, since older versions ignore this setting in ladder mode."
_EXAMPLE_CPUS, _MOST_NODES = 4, 5000


@rule("medium", ("Node", "Deployment", "The proportional autoscaler's ConfigMap"), _FIX)
def autoscaler_shrinks(forecasts: ClusterForecasts) -> Iterator[RuleFinding]:
    """cluster-proportional-autoscaler does not count cordoned nodes, so a shift makes it remove replicas of CoreDNS, or
    of whatever else it sizes, while the load stays the same. From 1.10 it does not count NotReady nodes either. High
    if no replica is left. Low if the input has no nodes, and the finding then gives the smallest cluster that is hit.
    """
    objects = forecasts.objects
    for autoscaler in objects.proportional_autoscalers:
        ref, parameters, selector = autoscaler.deployment, autoscaler.parameters, autoscaler.nodes
        if ref not in forecasts.workloads or not forecasts.workloads[ref].spec.replicas:
            continue
        if not (parameters and selector):
            forecasts.notes.append(f"The autoscaler {ref} was not checked. {_why_unknown(autoscaler)}")
        elif parameters.include_unschedulable_nodes and not autoscaler.ignores_the_setting:
            continue
        elif objects.made_up_nodes:
            yield from _in_an_example(autoscaler, parameters)
        else:
            counted = [n for n in objects.nodes if n.ready and not n.spec.unschedulable and selector.matches(n.labels)]
            yield from _on_these_nodes(autoscaler, parameters, counted)


def _on_these_nodes(
    autoscaler: ProportionalAutoscaler, parameters: Linear | Ladder, counted: list[Node]
) -> Iterator[RuleFinding]:
    def replicas(nodes: list[Node]) -> int:
        cores = math.ceil(sum(milli(node.status.allocatable.get("cpu", 0)) for node in nodes) / 1000)
        return parameters.replicas(len(nodes), cores)

    before, zones = replicas(counted), sorted({node.zone for node in counted if node.zone})
    after = {zone: replicas([n for n in counted if n.zone != zone or n.fargate]) for zone in zones}
    if shrinking := [zone for zone in zones if after[zone] < before]:
        worst = min(shrinking, key=after.__getitem__)
        message = _message(autoscaler, f"When a shift cordons {worst}", before, after[worst])
        yield RuleFinding(autoscaler.deployment, shrinking, message, None if after[worst] else "high", _fix(autoscaler))


def _in_an_example(autoscaler: ProportionalAutoscaler, parameters: Linear | Ladder) -> Iterator[RuleFinding]:
    for nodes in range(3, _MOST_NODES, 3):
        before, after = (parameters.replicas(count, count * _EXAMPLE_CPUS) for count in (nodes, nodes * 2 // 3))
        if after < before:
            when = f"When a shift cordons a third of {nodes} nodes with {_EXAMPLE_CPUS} CPUs each"
            message = f"The input has no nodes, so this is an example. {_message(autoscaler, when, before, after)}"
            yield RuleFinding(autoscaler.deployment, [], message, "low", _fix(autoscaler))
            return


def _message(autoscaler: ProportionalAutoscaler, when: str, before: int, after: int) -> str:
    targets = listing(map(str, autoscaler.targets))
    message = f"{when}, this autoscaler shrinks {targets} from {plural(before, 'replica')} to {after}."
    assumed = "The numbers are from its `--default-params`, since the input lacks its ConfigMap."
    return message if autoscaler.saw_config_map else f"{message} {assumed}"


def _fix(autoscaler: ProportionalAutoscaler) -> str:
    return f"{_FIX} {_UPGRADE}" if autoscaler.ignores_the_setting else _FIX


def _why_unknown(autoscaler: ProportionalAutoscaler) -> str:
    if autoscaler.parameters:
        return "Shiftbook cannot parse its `--nodelabels`."
    return "It has no valid parameters." if autoscaler.saw_config_map else "Add its ConfigMap to the input."


RULES = [autoscaler_shrinks]
