"""Well-known labels, and the selectors that match labels."""

from collections.abc import Mapping

from msgspec import Struct

ZONE = "topology.kubernetes.io/zone"
ZONE_ID = "topology.k8s.aws/zone-id"
NODE_POOL = "karpenter.sh/nodepool"
APP_NAME = "app.kubernetes.io/name"
IMPAIRED = "eks-arc-zonal-shift/impaired-zone"

Labels = Mapping[str, str]


class Object(Struct, rename="camel", omit_defaults=True, gc=False):
    """The base of all that is decoded from Kubernetes. Fields that are not declared are never kept."""


class Requirement(Object):
    key: str
    operator: str
    values: list[str] = []

    def matches(self, labels: Labels) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


class Selector(Object):
    match_labels: dict[str, str] = {}
    match_expressions: list[Requirement] = []

    def matches(self, labels: Labels) -> bool:
        return has_all(labels, self.match_labels) and all(r.matches(labels) for r in self.match_expressions)


def has_all(labels: Labels, wanted: Labels) -> bool:
    return wanted.items() <= labels.items()
