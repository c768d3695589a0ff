"""Managed data stores in the cluster's VPC."""

from typing import Literal

from msgspec import Struct

from shiftbook.model.kube import Ref

KIND = "DataStore"
Service = Literal["rds", "elasticache", "msk", "opensearch", "efs"]


class DataStore(Struct):
    """One store, or one shard of it."""

    service: Service
    name: str
    zones: list[str]  # that hold a copy
    has_writer: bool = False  # or every copy takes writes
    writer_zone: str = ""  # where AWS says
    fails_over: bool = True  # by itself
    command: str = ""  # that moves the writer
    shard: str = ""

    @property
    def ref(self) -> Ref:
        return Ref(KIND, self.service, self.name.lower())

    def __str__(self) -> str:
        return f"{self.ref}{self.shard and f', shard {self.shard}'}"

    def writes_in(self, zone: str) -> bool:
        return self.has_writer and zone in ([self.writer_zone] if self.writer_zone else self.zones)

    def stops_without(self, zone: str) -> bool:
        return self.zones == [zone] or (self.writes_in(zone) and not self.fails_over)

    def fate(self, zone: str) -> str:
        if self.zones == [zone]:
            return f"It has no copy outside {zone}."
        if not self.writes_in(zone):
            return f"It loses its copy in {zone}, and goes on." if zone in self.zones else ""
        where = f"Its writer {'is' if self.writer_zone else 'may be'} in {zone}"
        then = "It fails over, which drops its connections." if self.fails_over else "It does not fail over by itself."
        return f"{where}. {then}"
