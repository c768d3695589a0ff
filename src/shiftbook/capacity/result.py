"""What `capacity` works out: the needs, the option that would meet them, and their prices."""

import re
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec import Struct

from shiftbook.capacity.cost import Nodes, Prices
from shiftbook.capacity.manifests import Json
from shiftbook.capacity.sizes import Needs
from shiftbook.changes.capacity import AdmitToBuffer, PinToReservedPool
from shiftbook.model.kube import Ref

Option = Literal["warm-seats", "launch-insurance", "capacity-buffer"]
INSTANCE_TYPE_NAME = re.compile(r"[a-z][a-z0-9-]*\.[a-z0-9-]+")


class ToReserve(Struct):
    zone: str
    instance_type: str
    needed: int
    usable: int | None = msgspec.field(name="held")  # None where EC2 was not read
    command: str


class PlaceholderCount(Struct):
    zone: str
    needed: int
    ready: int | None = msgspec.field(name="held")  # None for a CapacityBuffer, which has no pods


@dataclass
class Capacity:
    option: Option
    today: Needs
    peak: Needs | None
    sized_for: Needs  # one of those two
    summary: str = ""  # what the option makes, if anything
    manifests: list[Json] = field(default_factory=list)
    patches: dict[Ref, Json] = field(default_factory=dict)
    changes: list[AdmitToBuffer | PinToReservedPool] = field(default_factory=list)  # the same patches
    reservations: list[ToReserve] = field(default_factory=list)
    placeholders: list[PlaceholderCount] = field(default_factory=list)
    spare_nodes: Nodes | None = None  # what the option pays for
    prices: Prices = field(default_factory=lambda: Prices({}, ""))
    user_data_of: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def instance_types(self) -> list[str]:
        costs = (self.sized_for.growth, self.sized_for.survival, self.spare_nodes or Nodes())
        return sorted({name for nodes in costs for name in nodes.counts if INSTANCE_TYPE_NAME.fullmatch(name)})

    @property
    def unpriced(self) -> list[str]:
        return [name for name in self.instance_types if name not in self.prices.per_hour]
