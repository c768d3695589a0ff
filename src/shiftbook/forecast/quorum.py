"""Who votes, and how many votes a workload needs: as declared, or else guessed."""

import re
from typing import NamedTuple

from shiftbook.errors import BadInput
from shiftbook.forecast.cohorts import Group
from shiftbook.model.kube import Ref
from shiftbook.model.labels import APP_NAME

_VOTERS = re.compile(
    r"(?:^|-)(zookeeper|etcd|cockroach|consul|vault|rabbitmq|mongo|mongodb|nats|sentinel)(?:-server)?$"
)
_MASTER = re.compile(r"master|cluster[-_]manager")
_ECK, _INSTANCE, _COMPONENT = (
    "elasticsearch.k8s.elastic.co/",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/component",
)
_SAME_SET = ("arbiter", "hidden", "mongod", "mongodb")  # parts of one MongoDB replica set
_NO_VOTE = ("mongos", "nonvoting", "client")


class Quorum(NamedTuple):
    size: int
    voters: frozenset[Ref]
    guessed_from: str = ""


class Vote(NamedTuple):
    """A workload's part in a quorum."""

    guessed_from: str = ""
    size: int | None = None  # a majority, if none is given
    electorate: tuple[object, ...] = ()  # what it has in common with other voters, if its labels say


def image_name(image: str) -> str:
    return re.split("[:@]", image.partition("@")[0].rpartition("/")[2])[0]


def vote_of(group: Group, annotation: str) -> Vote | None:
    declared = annotation.strip().lower()
    if declared in ("none", "false"):
        return None
    if declared in ("majority", "true") or (declared.isdecimal() and len(declared) < 9):
        guessed = _guess(group) or Vote()
        return Vote(size=int(declared) if declared.isdecimal() else None, electorate=guessed.electorate)
    if declared:
        raise BadInput(f"{group.ref.key}: shiftbook/quorum is {annotation!r}. Give majority, a number, or none.")
    return _guess(group)


def _guess(group: Group) -> Vote | None:
    cohort = group.members[0].cohort
    labels, component = cohort.labels, cohort.labels.get(_COMPONENT, "").lower()

    def among(why: str, cluster: str | None, *more: object) -> Vote:
        return Vote(why, None, (cohort.namespace, cluster, *more) if cluster else ())

    if (group.controller == "replaces" and component != "arbiter") or component in _NO_VOTE:
        return None
    if labels.get("strimzi.io/controller-role") == "true" or component == "controller-eligible":
        return among("its Kafka controller role", labels.get("strimzi.io/cluster") or labels.get(_INSTANCE), "kafka")
    if role := labels.get(f"{_ECK}node-master"):
        return among("its master role", labels.get(f"{_ECK}cluster-name"), "search") if role == "true" else None
    for container in (c for c in cohort.spec.containers if not c.name.endswith(("-agent", "-sidecar"))):
        name = image_name(container.image)
        if name in ("elasticsearch", "opensearch") and any(map(_MASTER.search, [group.ref.name, *labels.values()])):
            return among("its master role", labels.get(_INSTANCE), "search")
        if _VOTERS.search(name) or container.name == "sentinel":
            why = f"its image, {name}" if _VOTERS.search(name) else "its sentinel container"
            parts = map(labels.get, (APP_NAME, "app.kubernetes.io/replset", "shard"))
            return among(why, labels.get(_INSTANCE), name, "" if component in _SAME_SET else component, *parts)
    return None
