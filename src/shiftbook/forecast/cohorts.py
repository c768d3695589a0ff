"""Pods, gathered into cohorts that the scheduler cannot tell apart, and into the groups that own them."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from shiftbook.model.kube import Ref
from shiftbook.model.labels import Labels, Requirement, Selector
from shiftbook.model.podspec import PodSpec

NO_NODE = -1


@dataclass(eq=False, slots=True)
class Cohort:
    owner: Ref
    labels: dict[str, str]
    spec: PodSpec
    requests: Counter[str]
    members: list[Member] = field(default_factory=list)
    demand: int = 0  # the requests, packed
    borrow_bits: int = 0  # one for each resource that is requested; see PackedResources

    @property
    def namespace(self) -> str:
        return self.owner.namespace

    @property
    def priority(self) -> int:
        return self.spec.priority or 0


@dataclass(eq=False, slots=True)
class Member:
    """One pod. It never changes: a simulation that moves it makes another."""

    cohort: Cohort
    group: Group
    name: str
    node: int = NO_NODE
    zone: str = ""
    ready: bool = False
    starting: bool = False
    terminating: bool = False  # on a node that is down already
    slot: int | None = None


@dataclass(eq=False, slots=True)
class Group:
    """A workload. It has a slot for each pod that it wants, and a cohort from which to fill each."""

    ref: Ref
    # "replaces": at once. "awaits": only when the old pod is really gone. "ordered": and those before it are Ready.
    controller: Literal["replaces", "awaits", "ordered", "none"]
    desired: int = 0
    members: list[Member] = field(default_factory=list)
    slots: list[Member | None] = field(default_factory=list)
    successors: list[Cohort] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # the pods' names, where they are stable
    assumptions: list[str] = field(default_factory=list)

    @property
    def is_a_placeholder(self) -> bool:
        """Returns whether its pods only keep room for others, which a negative priority shows."""
        return bool(self.successors) and self.successors[-1].priority < 0

    @property
    def reported(self) -> bool:
        """Returns whether forecasts list this workload.

        Pods that belong to a node or run to completion only take room.
        """
        if self.ref.kind == "Pod":
            return all(member.cohort.spec.restart_policy == "Always" for member in self.members)
        return self.ref.kind not in ("DaemonSet", "Node", "Job", "Workflow", "TaskRun")


@dataclass(eq=False, slots=True)
class Match:
    """The cohorts that one selector picks. Its identity is a cache key."""

    cohorts: list[Cohort]


class LabelIndex:
    def __init__(self, cohorts: list[Cohort]) -> None:
        self.in_namespace: dict[str, list[Cohort]] = defaultdict(list)
        self._labelled: dict[tuple[str, str], list[Cohort]] = defaultdict(list)
        self._matches: dict[bytes, Match] = {}
        for cohort in cohorts:
            self.in_namespace[cohort.namespace].append(cohort)
            for label in cohort.labels.items():
                self._labelled[label].append(cohort)

    def match(self, namespaces: list[str], selector: Selector | None) -> Match:
        key = msgspec.json.encode((namespaces, selector))
        if key not in self._matches:
            self._matches[key] = Match(self._find(set(namespaces), selector) if selector else [])
        return self._matches[key]

    def _find(self, namespaces: set[str], selector: Selector) -> list[Cohort]:
        options = [[self._labelled.get(label, [])] for label in selector.match_labels.items()]
        options += [
            [self._labelled.get((requirement.key, value), []) for value in dict.fromkeys(requirement.values)]
            for requirement in selector.match_expressions
            if requirement.operator == "In"
        ]
        options.append([self.in_namespace.get(namespace, []) for namespace in sorted(namespaces)])
        fewest = min(options, key=lambda lists: sum(map(len, lists)))
        return [c for found in fewest for c in found if c.namespace in namespaces and selector.matches(c.labels)]


def narrowed(selector: Selector | None, labels: Labels, same: list[str], other: list[str]) -> Selector | None:
    """Returns the selector with matchLabelKeys and mismatchLabelKeys merged in, as the API server does."""
    if selector is None or not (same or other):
        return selector
    keys = [(key, "In") for key in same] + [(key, "NotIn") for key in other]
    more = [Requirement(key, operator, [labels[key]]) for key, operator in keys if key in labels]
    return Selector(selector.match_labels, selector.match_expressions + more)
