"""What a pod requests, and a quick test of whether that fits."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

from shiftbook.model.podspec import PodSpec, Resources
from shiftbook.model.quantities import Quantity, amounts

ONE = 1000  # amounts are in thousandths
ATTACHED = "volumes of "  # a prefix for a driver's name, so that attach limits count like any other resource

_WIDTH = 96
_BORROW_BIT = 1 << (_WIDTH - 1)


def requests_of(spec: PodSpec) -> Counter[str]:
    total = _of_containers(spec, lambda resources: resources.limits | resources.requests)
    if whole := spec.resources:
        defaults = {name: limit for name, limit in whole.limits.items() if not total[name]}
        dict.update(total, amounts(defaults | whole.requests))
    total.update(amounts(spec.overhead or {}), pods=ONE)
    return total


def limits_of(spec: PodSpec) -> Counter[str]:
    total = _of_containers(spec, lambda resources: resources.limits)
    dict.update(total, amounts(spec.resources.limits if spec.resources else {}))
    total.update({name: amount for name, amount in amounts(spec.overhead or {}).items() if total[name]})
    return total


def _of_containers(spec: PodSpec, pick: Callable[[Resources], dict[str, Quantity]]) -> Counter[str]:
    """Returns the most that the pod's containers need at any one time.

    A sidecar runs for the pod's whole life. Any other init container runs beside the sidecars before it.
    """
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.init_containers:
        own = Counter(amounts(pick(container.resources)) if container.resources else {})
        if container.restart_policy == "Always":
            running += own
        else:
            peak |= running + own
    for container in spec.containers:
        if container.resources:
            running.update(amounts(pick(container.resources)))
    return running | peak


class PackedResources:
    """The amounts of every resource, packed into one integer, so that one subtraction tests them all.

    The room on a node has the top bit of each lane set. Taking more than there is borrows that bit.
    """

    def __init__(self, resources: Iterable[str]) -> None:
        self._shifts = {name: index * _WIDTH for index, name in enumerate(sorted({"cpu", "memory", *resources}))}
        self.borrow_bits = {name: _BORROW_BIT << shift for name, shift in self._shifts.items()}
        self.shares = lru_cache(2**16)(self._shares)

    def demand(self, requests: Mapping[str, int]) -> int:
        return sum(amount << self._shifts[name] for name, amount in requests.items())

    def room(self, allocatable: Mapping[str, int]) -> int:
        def unless_stated(name: str) -> int:
            return _BORROW_BIT // 2 if name.startswith(ATTACHED) else 0

        return self.demand({name: _BORROW_BIT + allocatable.get(name, unless_stated(name)) for name in self._shifts})

    def left(self, room: int, resource: str) -> int:
        return (room >> self._shifts[resource]) % (1 << _WIDTH) - _BORROW_BIT

    def _shares(self, room: int, capacity: int) -> tuple[float, ...]:
        return tuple(self.left(room, name) / (self.left(capacity, name) or 1) for name in ("cpu", "memory"))
