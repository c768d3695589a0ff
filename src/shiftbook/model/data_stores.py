"""Managed data stores in the cluster's VPC."""

from typing import Literal

from msgspec import Struct

from shiftbook.model.kube import Ref

KIND = "DataStore"
Service = Literal["rds", "elasticache", "msk", "opensearch", "efs", "memorydb", "mq", "fsx"]


class DataStore(Struct):
    """One store, or one shard of it."""

    service: Service
    name: str
    zones: list[str]  # the zones that the store serves from
    has_writer: bool = False  # if not, every copy takes writes
    writer_zone: str = ""  # where AWS says
    fails_over: bool = True  # by itself
    command: str = ""  # moves the writer or, for a store in one zone, adds an instance in another
    shard: str = ""
    has_regional_data: bool = False  # its data is in several zones, wherever its instances are
    replica_of: str = ""  # the source of a read replica, if that is in the VPC too
    lost_quorum: str = ""  # why the loss of any one of its zones can stop it

    @property
    def ref(self) -> Ref:
        return Ref(KIND, self.service, self.name.lower())

    def __str__(self) -> str:
        return f"{self.ref}{self.shard and f', shard {self.shard}'}"

    def writes_in(self, zone: str) -> bool:
        return self.has_writer and zone in ([self.writer_zone] if self.writer_zone else self.zones)

    def is_only_in(self, zone: str) -> bool:
        return self.zones == [zone]

    def stops_without(self, zone: str) -> bool:
        loses_its_quorum = bool(self.lost_quorum) and zone in self.zones
        return self.is_only_in(zone) or loses_its_quorum or (self.writes_in(zone) and not self.fails_over)

    def fate(self, zone: str) -> str:
        """Returns what the loss of the zone does to the store. Empty if the store has nothing there."""
        if zone not in self.zones:
            return ""
        if self.is_only_in(zone) and self.replica_of:
            return f"This read replica of {self.replica_of} is only in {zone}."
        if self.is_only_in(zone) and self.has_regional_data:
            return f"The store has no instance outside {zone}. Its data is safe in other zones."
        if self.is_only_in(zone):
            return f"The store has no copy outside {zone}."
        if self.lost_quorum:
            return self.lost_quorum
        if not self.writes_in(zone):
            return f"The store loses its copy in {zone}, and goes on."
        where = f"The writer {'is' if self.writer_zone else 'may be'} in {zone}."
        if self.fails_over:
            return f"{where} The store fails over, which drops its connections."
        return f"{where} The store does not fail over by itself."
