"""The nodes that a cluster needs to grow to a size, and those that it then needs to survive the loss of a zone."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from shiftbook.capacity.cost import Nodes
from shiftbook.capacity.manifests import BUFFER
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.forecast.manifest_placement import with_kinds
from shiftbook.forecast.nodes import bits
from shiftbook.forecast.peak import at_size
from shiftbook.forecast.shortfall import Share, Shortfall
from shiftbook.forecast.spare import Spare
from shiftbook.model.kube import Deployment, Ref
from shiftbook.model.objects import Objects
from shiftbook.model.pools import NodePool


@dataclass
class Needs:
    """What the cluster needs at one size."""

    size: str  # it follows "at"
    shortfall: Shortfall
    shares: list[Share]
    growth: Nodes  # to reach this size while every zone is healthy
    not_launched: Nodes  # the part of the growth that Karpenter would not launch
    survival: Nodes  # to add to that, so that any one zone may be lost
    notes: list[str]


class Sizes:
    """Calculates the needs at each size. The spare capacity that exists is ignored, so `--apply` changes no result."""

    def __init__(self, forecasts: ClusterForecasts, spare: Spare) -> None:
        self._cluster, self._placeholders = forecasts.cluster, spare.placeholders
        self._buffers = {BUFFER, *(pool.ref.name for pool in spare.buffers)}
        self._reserved = {forecasts.settings.hold.reserved_pool.partition("=")[2]}
        self._buffer_nodes = _nodes_of(self._cluster, self._buffers)
        reserved_nodes = _nodes_of(self._cluster, self._reserved)
        self.today = Shortfall(self._cluster, self._placeholders, self._buffer_nodes, reserved_nodes)

    def needs_today(self, named: Collection[Ref]) -> Needs:
        return _needs(self.today, self._cluster.objects, named, [])

    def needs_at(self, peak: Sequence[str], named: Collection[Ref]) -> Needs:
        """Returns the needs once the cluster has grown as `--peak` says. A factor applies to `named`, if any."""
        grown = at_size(self._without_spare_capacity(), peak, named)
        notes = [note for note in grown.notes if note not in self._cluster.objects.notes]
        if not grown.size.resized:
            return _needs(self.today, grown, named, notes)
        cluster = Cluster(grown)
        return _needs(Shortfall(cluster, (), 0, _nodes_of(cluster, self._reserved)), grown, named, notes)

    def _without_spare_capacity(self) -> Objects:
        """Returns the cluster without its placeholder pods and their pools, or the growth would use them up."""
        objects = self._cluster.objects
        if not (self._placeholders or any(pool.ref.name in self._buffers for pool in self._cluster.pools)):
            return objects
        spare = {self._cluster.nodes.nodes[number].name for number in bits(self._buffer_nodes)}
        return with_kinds(
            objects,
            Node=[node for node in objects.nodes if node.name not in spare],
            NodePool=[pool for pool in objects.all(NodePool) if pool.name not in self._buffers],
            Deployment=[found for found in objects.all(Deployment) if found.ref not in self._placeholders],
            Pod=[p for p in objects.pods if p.spec.node_name not in spare and p.workload not in self._placeholders],
        )


def _nodes_of(cluster: Cluster, pools: Collection[str]) -> int:
    return sum(pool.members for pool in cluster.pools if pool.ref.name in pools)


def _needs(shortfall: Shortfall, objects: Objects, named: Collection[Ref], notes: list[str]) -> Needs:
    def nodes(counts: Counter[str]) -> Nodes:
        return Nodes(dict(sorted(counts.items())), sum(shortfall.cpus[name] * n for name, n in counts.items()))

    shares = shortfall.shares(named)
    in_each_zone = {zone: Counter[str]() for zone in shortfall.zones}
    for share in shares:
        in_each_zone[share.zone] |= share.nodes  # enough for whichever other zone is lost
    not_launched = sum((share.nodes for share in shortfall.waiting.values()), Counter[str]())
    growth, survival = shortfall.launched + not_launched, sum(in_each_zone.values(), Counter[str]())
    return Needs(
        objects.size.description, shortfall, shares, nodes(growth), nodes(not_launched), nodes(survival), notes
    )
