"""What `doctor --report` writes. A value gets in only if AWS's own model lists it, so no name or id can."""

import platform
import re
from collections import defaultdict
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from shiftbook.clients.collect import balancer_hostnames
from shiftbook.clients.connection import Clients
from shiftbook.doctor.assumptions import ASSUMPTIONS, Seen
from shiftbook.doctor.report import Checkup, Line
from shiftbook.errors import ShiftbookError
from shiftbook.model.kube import Node

VERSION = 1


class Answers:
    def __init__(self) -> None:
        self._seen = Seen(defaultdict(list), [])
        self._shapes: dict[str, list[object]] = defaultdict(list)

    def listen_to(self, clients: Clients) -> None:
        clients.aws.on_answer = self._note

    def read_more(self, clients: Clients) -> list[Line]:
        """Makes the calls that no check needs, but that bear on an assumption."""

        def target_health() -> None:
            for balancer in (one for one in clients.balancers.find([], balancer_hostnames(clients.kube)) if one.arn):
                clients.balancers.proof_of_shift(balancer.arn, zone="")

        for read in (
            lambda: clients.arc.resource(clients.arn),
            lambda: clients.arc.has_been_shifted(clients.arn, zone_id=""),
            lambda: self._seen.nodes.extend(clients.kube.all(Node)),
            target_health,
        ):
            with suppress(ShiftbookError):
                read()
        return []

    def report(self, checkup: Checkup) -> dict[str, object]:
        checks = [
            {"check": re.sub(r"(?<=^Guard) .*| at .*", "", line.check, flags=re.S), "result": line.result}
            for line in checkup.lines
        ]
        return {
            "schema": VERSION,
            "versions": {name: version(name) for name in ("shiftbook", "botocore")}
            | {"python": platform.python_version()},
            "roles": checkup.roles,
            "checks": checks,
            "assumptions": [
                {"id": one.id, "assumption": one.text, "evidence": one.evidence(self._seen)} for one in ASSUMPTIONS
            ],
            "answers": dict(sorted(self._shapes.items())),
        }

    def _note(self, operation: Any, answer: Any) -> None:
        self._seen.answers[operation.name].append(answer)
        shapes = self._shapes[f"{operation.service_model.service_name} {operation.name}"]
        if "Error" in answer:
            code = re.fullmatch(r"[A-Za-z.]+", answer["Error"].get("Code") or "")
            shape: object = {"error": code and code[0], "status": answer["ResponseMetadata"].get("HTTPStatusCode")}
        else:
            shape = shape_of(answer, operation.output_shape)
        if shape not in shapes:
            shapes.append(shape)


def shape_of(value: Any, model: Any) -> object:
    """Returns the value's structure, with no name or id in it.

    A list keeps one of each shape. A map's keys may be a user's words, so it becomes the list of its values.
    """
    match model.type_name:
        case "structure":
            return {name: shape_of(value[name], member) for name, member in model.members.items() if name in value}
        case "list" | "map":
            items, member = (value, model.member) if model.type_name == "list" else (value.values(), model.value)
            shapes = list(map(partial(shape_of, model=member), items))
            return list({repr(shape): shape for shape in shapes}.values())
        case "boolean":
            return bool(value)
    return value if value in model.metadata.get("enum", ()) else f"<{model.type_name}>"
