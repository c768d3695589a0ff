"""What spare capacity costs: in nodes and CPUs beside the cluster's own, and in money where there is a price."""

from msgspec import Struct

from shiftbook.settings.schema import CapacitySettings
from shiftbook.text import plural

_HOURS_IN_A_MONTH = 730


class Cost(Struct):
    instance_type: str
    nodes: int
    cpus: int
    cluster_nodes: int  # without the spare ones
    cluster_cpus: int
    per_month: float | None
    currency: str

    def __str__(self) -> str:
        nodes = plural(self.nodes, f"{self.instance_type} node")
        nodes += f" ({self.nodes / self.cluster_nodes:.0%} of the cluster's {self.cluster_nodes})"
        cpus = f"{plural(self.cpus, 'CPU')} ({self.cpus / max(self.cluster_cpus, 1):.0%} of its {self.cluster_cpus})"
        if self.per_month is None:
            return f"Cost: {nodes}, with {cpus}. For that in money, add {self.instance_type} to capacity.prices."
        return f"Cost: {nodes}, with {cpus}, at {self.per_month:,.0f} {self.currency} a month."


def cost_of(
    instance_type: str, nodes: int, cpus_each: int, cluster: tuple[int, int], settings: CapacitySettings
) -> Cost:
    """Returns the cost of these nodes. `cluster` is the cluster's own count of nodes and of CPUs."""
    price = settings.prices.get(instance_type)
    per_month = None if price is None else round(price * nodes * _HOURS_IN_A_MONTH, 2)
    return Cost(instance_type, nodes, nodes * cpus_each, *cluster, per_month, settings.currency)
