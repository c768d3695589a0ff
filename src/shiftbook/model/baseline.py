"""What an earlier audit found."""

from typing import Literal

from msgspec import Struct

from shiftbook.model.kube import Ref


class Subject(Struct):
    kind: str
    namespace: str
    name: str

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.namespace, self.name)


class EarlierFinding(Subject):
    rule: str
    severity: Literal["critical", "high", "medium", "low"]
    message: str = ""


class Baseline(Struct):
    findings: list[EarlierFinding]
    not_judged: list[Subject] = []
