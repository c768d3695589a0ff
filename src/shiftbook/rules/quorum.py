"""How many members a workload needs: as declared, or else guessed."""

import re
from typing import NamedTuple

from shiftbook.errors import BadInput
from shiftbook.forecast.cohorts import Group
from shiftbook.settings import Settings

_VOTERS = re.compile(
    r"(?:^|-)(zookeeper|etcd|cockroach|consul|vault|rabbitmq|mongo|mongodb|nats|sentinel)(?:-server)?$"
)


class Quorum(NamedTuple):
    size: int
    guessed_from: str = ""


def image_name(image: str) -> str:
    return re.split("[:@]", image.partition("@")[0].rpartition("/")[2])[0]


def quorum_of(group: Group, annotation: str, settings: Settings) -> Quorum | None:
    majority, declared = group.desired // 2 + 1, annotation.strip().lower()
    if (listed := settings.workloads.get(str(group.ref))) and listed.minimum > 1:
        return Quorum(listed.minimum)
    if declared in ("majority", "true") or (declared.isdecimal() and len(declared) < 9):
        return Quorum(int(declared) if declared.isdecimal() else majority)
    if declared not in ("", "none", "false"):
        raise BadInput(f"{group.ref.key}: shiftbook/quorum is {annotation!r}. Give majority, a number, or none.")
    if declared or group.controller == "replaces" or group.desired < 2:
        return None
    cohort = group.members[0].cohort
    if cohort.labels.get("strimzi.io/controller-role") == "true":
        return Quorum(majority, "its Kafka controller role")
    for container in (c for c in cohort.spec.containers if not c.name.endswith(("-agent", "-sidecar"))):
        if _VOTERS.search(name := image_name(container.image)):
            return Quorum(majority, f"its image, {name}")
        if container.name == "sentinel":
            return Quorum(majority, "its sentinel container")
    return None
